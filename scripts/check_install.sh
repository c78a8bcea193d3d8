#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and trains and predicts with each.
# The dependencies are borrowed from .venv, so nothing is downloaded.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "The install check failed at: $BASH_COMMAND" >&2' ERR
cd "$work"
unset PYTHONPATH
export HF_HUB_OFFLINE=1

git clone --quiet "$root" source
"$python" -m build --wheel --no-isolation --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }
cp source/examples/tickets.csv source/examples/new_tickets.csv .
rm -rf source
packages='import sysconfig; print(sysconfig.get_path("purelib"))'

for origin in dist/*.whl "git+file://$root"; do
    rm -rf venv model
    "$python" -m venv --without-pip venv
    "$python" -c "$packages" > "$(venv/bin/python -c "$packages")/borrowed.pth"
    venv/bin/python -m pip install --quiet --no-deps --no-index --no-build-isolation --ignore-installed "$origin"
    test -f "$(venv/bin/python -c "$packages")/hf_labelemb/evaluation/templates/report.html.jinja"
    # The recipe and the card prove that the package's data files came along.
    venv/bin/labelemb train tickets.csv --recipe leam-agnews --encoder random --out model > /dev/null
    grep -q "^pipeline_tag: text-classification" model/README.md
    venv/bin/labelemb predict model new_tickets.csv > predictions.csv
    grep -q '"prediction","score"' predictions.csv
    test "$(wc -l < predictions.csv)" = "$(wc -l < new_tickets.csv)"
    echo "Installed from $origin: train and predict work."
done
