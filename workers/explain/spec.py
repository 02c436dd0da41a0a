"""Vertex's `explanationSpec`, and a request's override of it."""

import re
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, ValidationError, convert, field
from msgspec.structs import replace

from workers.errors import BadRequest

MAX_BASELINES = 100

_ENCODINGS = ("", "IDENTITY", "BAG_OF_FEATURES", "BAG_OF_FEATURES_SPARSE", "INDICATOR")
"""By their numbers. All but the first two name the positions of an input."""

_MAPS = ("inputs", "outputs")
_VALUES = ("inputBaselines", "indexDisplayNameMapping")

T = TypeVar("T")
Baselines = Annotated[list[Any], Meta(max_length=MAX_BASELINES)]


class Message(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class SampledShapley(Message):
    path_count: Annotated[int, Meta(ge=1, le=50)] = 10


class FeatureSigma(Message):
    name: str
    sigma: Annotated[float, Meta(ge=0)] = 0.1


class FeatureSigmas(Message):
    noise_sigma: list[FeatureSigma] = []


class SmoothGrad(Message):
    noise_sigma: Annotated[float, Meta(ge=0)] = 0.1
    feature_noise_sigma: FeatureSigmas | None = None
    noisy_sample_count: Annotated[int, Meta(ge=1, le=50)] = 3


class IntegratedGradients(Message):
    """XRAI's settings are the same."""

    step_count: Annotated[int, Meta(ge=1, le=100)] = 50
    smooth_grad_config: SmoothGrad | None = None


class Parameters(Message):
    sampled_shapley_attribution: SampledShapley | None = None
    integrated_gradients_attribution: IntegratedGradients | None = None
    xrai_attribution: IntegratedGradients | None = None
    top_k: Annotated[int, Meta(ge=-1)] = 0
    output_indices: list[int | list[int]] = []

    def __post_init__(self) -> None:
        if len(self._methods()) > 1:
            raise ValueError("Give one method")
        indices = {tuple(one) if isinstance(one, list) else (one,) for one in self.output_indices}
        if len(indices) < len(self.output_indices):
            raise ValueError("outputIndices names an output twice")

    @property
    def method(self) -> str:
        return next(iter(self._methods()), "")

    def _methods(self) -> list[str]:
        methods = {
            "sampledShapleyAttribution": self.sampled_shapley_attribution,
            "integratedGradientsAttribution": self.integrated_gradients_attribution,
            "xraiAttribution": self.xrai_attribution,
        }
        return [name for name, settings in methods.items() if settings is not None]


class Input(Message):
    input_baselines: Baselines = []
    input_tensor_name: str = ""
    encoding: int | str = ""
    index_feature_mapping: list[str] = []
    group_name: str = ""
    modality: str = ""
    feature_value_domain: dict[str, float] = {}
    visualization: dict[str, float | int | str] = {}

    def __post_init__(self) -> None:
        self.encoding = dict(enumerate(_ENCODINGS)).get(self.encoding, self.encoding)  # type: ignore[arg-type]
        if self.encoding not in (*_ENCODINGS, "ENCODING_UNSPECIFIED"):
            raise ValueError(f"The encoding must be one of {', '.join(_ENCODINGS[1:])}")
        if self.encoding in _ENCODINGS[2:] and not self.index_feature_mapping:
            raise ValueError(f"{self.encoding} needs an indexFeatureMapping")


class Output(Message):
    index_display_name_mapping: Any = None
    display_name_mapping_key: str = ""
    output_tensor_name: str = ""


class Metadata(Message):
    inputs: dict[str, Input] = {}
    outputs: Annotated[dict[str, Output], Meta(max_length=1)] = {}
    feature_attributions_schema_uri: str = ""


class Spec(Message):
    parameters: Parameters = field(default_factory=Parameters)
    metadata: Metadata = field(default_factory=Metadata)

    def over(self, inherited: "Spec") -> "Spec":
        """A deployed model's spec, with its version's wherever it has none."""
        return Spec(
            inherited.parameters if self.parameters == Parameters() else self.parameters,
            inherited.metadata if self.metadata == Metadata() else self.metadata,
        )


class InputOverride(Message):
    input_baselines: Baselines = []


class MetadataOverride(Message):
    inputs: dict[str, InputOverride] = {}


class Override(Message):
    parameters: Parameters = field(default_factory=Parameters)
    metadata: MetadataOverride = field(default_factory=MetadataOverride)

    def apply(self, standing: Parameters) -> Parameters:
        asked, method = self.parameters, standing.method or "sampledShapleyAttribution"
        if asked.method not in ("", method):
            raise BadRequest(f"explanationSpecOverride cannot change the method, which is {method}")
        outputs = asked if asked.top_k or asked.output_indices else standing
        settings = asked if asked.method else standing
        return replace(settings, top_k=outputs.top_k, output_indices=outputs.output_indices)


def read(kind: type[T], value: Any, name: str) -> T:
    try:
        return convert(_in_camel_case(value), kind, strict=False)
    except RecursionError:
        raise BadRequest(f"{name} is nested too deeply") from None
    except ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = problem.replace("Object contains unknown field", "Roost does not support")
        raise BadRequest(f"{name}{place.rstrip('`')}: {problem[:200]}") from None


def _in_camel_case(value: Any, key: str = "") -> Any:
    """Google's JSON takes snake_case too, and null for a field that is left out."""
    if key in _VALUES or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_in_camel_case(item) for item in value]
    if key in _MAPS:
        return {name: _in_camel_case(item) for name, item in value.items()}
    names = (re.sub(r"_([a-z]?)", lambda letter: letter[1].upper(), name) for name in value)
    pairs = zip(names, value.values(), strict=True)
    return {name: _in_camel_case(item, name) for name, item in pairs if item is not None}
