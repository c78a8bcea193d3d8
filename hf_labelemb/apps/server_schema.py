"""What the server takes and gives. The OpenAPI description is made from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_TEXTS = 1024  # in one request

Inputs = Annotated[
    str | Annotated[list[str], Field(max_length=MAX_TEXTS)], Field(description="One text, or a list of texts.")
]
TaskName = Annotated[str | None, Field(description="Which of the model's tasks; by default its first.")]
Label = str | int | float | bool


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class HubParameters(_Strict):
    top_k: int | None = Field(
        default=0, ge=1, description="List this many labels, or all for null. Left out: the label or tags decided on."
    )
    task: TaskName = None
    function_to_apply: Literal["softmax", "sigmoid"] | None = Field(
        default=None, description="Accepted if it is the one that the model applies."
    )


class HubRequest(_Strict):
    inputs: Inputs
    parameters: HubParameters | None = None
    options: dict[str, Any] | None = Field(None, description="Ignored. Some of the Hub's clients send it.")


class HubEntry(BaseModel):
    label: str
    score: float
    abstained: bool


class ClassifyRequest(_Strict):
    inputs: Inputs
    task: TaskName = None
    top_k: int | None = Field(None, ge=1, description="Add `scores`, with this many labels.")
    evidence: bool = Field(False, description="Add `spans`, the words for and against `label`.")


class Span(BaseModel):
    start: int = Field(description="In Unicode code points.")
    end: int
    weight: float


class Classified(BaseModel):
    label: Label
    labels: list[Label]
    score: float
    abstained: bool
    path: list[str] | None = Field(None, description="Only for a task with parents.")
    scores: dict[str, float] | None = None
    spans: list[Span] | None = None


class TaskInfo(BaseModel):
    name: str
    labels: list[Label]
    multi_label: bool
    default: bool


class Refusal(BaseModel):
    error: str


def request_body(schema: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry for a route that reads its body itself."""
    whole = schema.model_json_schema()
    definitions = whole.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict) and "$ref" in part:
            return inlined(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):  # 0 stands for a `top_k` that is left out, and cannot be sent
            return {key: inlined(value) for key, value in part.items() if key != "default" or value is False}
        return list(map(inlined, part)) if isinstance(part, list) else part

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inlined(whole)}}}}
