"""One reader for each kind of source. `hf_labelemb.data.tables` chooses among them."""
