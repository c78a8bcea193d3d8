from hf_labelemb.cli import main

main()
