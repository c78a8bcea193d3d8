"""docs/results.md and its plots, from the data in benchmarks/results."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from jinja2 import StrictUndefined, Template

from benchmarks.harness import RESULTS

DOCS = Path(__file__).parents[1] / "docs"
_MARKERS = {"fast": "o", "fastText": "s", "model2vec": "^", "SVM": "D"}


def _number(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.1f}"


def table(frame: pd.DataFrame, **columns: str) -> str:
    """The index, then the named columns under their titles, or else all. A title with % turns shares into that."""
    shown = pd.DataFrame({title: frame[name] * (100 if "%" in title else 1) for name, title in columns.items()})
    shown = (shown if columns else frame).reset_index().astype(object)
    lines = [shown.columns, ["---"] * shown.shape[1], *(map(_number, row) for row in shown.to_numpy())]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def means(frame: pd.DataFrame, *keys: str) -> pd.DataFrame:
    return frame.groupby(list(keys), sort=False).mean(numeric_only=True)


def percents(frame: pd.DataFrame, rows: str | list[str], columns: str, value: str) -> pd.DataFrame:
    return 100 * frame.pivot_table(value, rows, columns, sort=False)


def _save(figure: Any, name: str) -> None:
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})


def _plot_accuracy_against_speed(results: pd.DataFrame) -> None:
    corpora = results["corpus"].unique()
    figure, axes = plt.subplots(1, len(corpora), figsize=(10, 3.2), layout="constrained", sharex=True)
    for corpus, plot in zip(corpora, axes, strict=True):
        for system, row in means(results[results["corpus"] == corpus], "system").iterrows():
            plot.scatter(row["texts_per_second"], 100 * row["accuracy"], 60, marker=_MARKERS[system], label=system)
        plot.set(title=corpus, xscale="log", xlabel="texts a second")
        plot.margins(0.12)
    axes[0].set_ylabel("test accuracy, %")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    _save(figure, "accuracy-against-speed.svg")


def _plot_convergence(results: pd.DataFrame) -> None:
    figure, plot = plt.subplots(figsize=(7, 3.5), layout="constrained")
    for system, losses in zip(results["system"], results["validation_losses"], strict=True):
        plot.plot(range(1, len(losses) + 1), losses, marker="o", label=system)
    plot.set(xlabel="epoch", ylabel="validation BCE, summed over tags", xticks=range(1, len(losses) + 1))
    figure.legend(loc="outside right center")
    _save(figure, "laco-convergence.svg")


def page() -> str:
    stored = {path.stem: json.loads(path.read_text("utf-8")) for path in sorted(RESULTS.glob("*.json"))}
    suites = {name: suite for name, suite in stored.items() if "rows" in suite}
    hardware = pd.Series({name: suite["hardware"] for name, suite in suites.items()})
    template = Template(Path(__file__).with_name("results.md.jinja").read_text("utf-8"), undefined=StrictUndefined)
    frames = {name: pd.DataFrame(suite["rows"]) for name, suite in suites.items()}
    helpers = {"table": table, "means": means, "percents": percents, "concat": pd.concat}
    # Running a suite again drops its `release`.
    older = [name for name, suite in suites.items() if "release" in suite]
    return template.render(frames | helpers, older=older, machines=hardware.groupby(hardware).groups) + "\n"


def write_page() -> None:
    (DOCS / "results.md").write_text(page(), "utf-8")
    for name, plot in {"fast": _plot_accuracy_against_speed, "laco": _plot_convergence}.items():
        plot(pd.DataFrame(json.loads((RESULTS / f"{name}.json").read_text("utf-8"))["rows"]))


if __name__ == "__main__":
    write_page()
