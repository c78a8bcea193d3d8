"""Run benchmark suites and rewrite the results page: python -m benchmarks.run DATA [SUITE ...]

DATA is a folder of corpora as <name>/<split>.jsonl.gz. Each suite writes benchmarks/results/<suite>.json. With
none named, those that compare speeds are run.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import (
    ablations,
    curation_suites,
    interfaces,
    many_labels,
    order,
    paper_suites,
    peer_suites,
    pool_suites,
    quality_suites,
    robustness_suites,
    scale,
    serving,
    shipping,
)
from benchmarks.corpora import Row
from benchmarks.harness import save
from benchmarks.page import write_page
from benchmarks.suite import portable
from benchmarks.suite import suite as whole_suite

_SPEED: list[Callable[[Path], list[Row]]] = [
    shipping.prediction_speed,
    shipping.start_up,
    shipping.light_export,
    serving.serving,
    peer_suites.fast,
    peer_suites.time_to_fasttext,
    peer_suites.few_shot_pace,
    interfaces.stock_pipeline,
    scale.command_line,
]
_ALL = [
    *_SPEED,
    interfaces.interfaces,
    scale.scale,
    many_labels.many_labels,
    peer_suites.few_shot_setfit,
    peer_suites.few_shot_ours,
    peer_suites.eight_rows,
    peer_suites.zero_shot,
    whole_suite,
    portable,
    robustness_suites.rare_positives,
    robustness_suites.skewed_accurate,
    robustness_suites.out_of_scope,
    robustness_suites.quoted_mail,
    robustness_suites.corrections,
    pool_suites.pool_names,
    pool_suites.pool_fast,
    pool_suites.pool_accurate,
    pool_suites.ten_rows,
    pool_suites.pool_harm,
    pool_suites.pool_teachers,
    pool_suites.pool_pace,
    pool_suites.pool_memory,
    quality_suites.quality_fast,
    quality_suites.quality_accurate,
    quality_suites.larger_encoder,
    quality_suites.new_labels,
    quality_suites.long_threads,
    quality_suites.evidence,
    paper_suites.leam_paper,
    paper_suites.leam_attention,
    paper_suites.exam_paper,
    paper_suites.exam_fast,
    paper_suites.mtle_paper,
    paper_suites.mtle_updates,
    paper_suites.laco_paper,
    paper_suites.laco_accurate,
    paper_suites.mthia_paper,
    paper_suites.multi_task,
    paper_suites.order_taxonomies,
    ablations.laco,
    order.order_wordnet_paper,
    order.order_wordnet,
    order.order_wordnet_unseen,
    order.order_snli,
    order.order_flickr8k,
    curation_suites.topics,
    curation_suites.suggested_guesses,
    curation_suites.suggested_fast,
    curation_suites.suggested_pool,
    curation_suites.suggested_rare_labels,
    curation_suites.suggest_pace,
    curation_suites.wrong_labels,
]
SUITES = {suite.__name__: suite for suite in _ALL}


def main(data: Path, suites: Annotated[list[str] | None, typer.Argument(help=", ".join(SUITES))] = None) -> None:
    if unknown := set(suites or ()) - SUITES.keys():
        raise typer.BadParameter(f"There is no suite {sorted(unknown)}. Choose from {', '.join(SUITES)}.")
    logging.getLogger("hf_labelemb").setLevel(logging.ERROR)
    for name in suites or [suite.__name__ for suite in _SPEED]:
        print(f"Running {name}", flush=True)
        save(name, SUITES[name](data))
    write_page()


if __name__ == "__main__":
    typer.run(main)
