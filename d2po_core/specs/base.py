"""What all specs share."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import InitErrorDetails

from d2po_core.models.names import check_model_name

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
DatasetName = Annotated[
    str,
    Field(pattern=r"^(job:|step:)?[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"),
    AfterValidator(lambda name: name.removeprefix("job:")),  # a generated dataset has its job's id
]
ModelName = Annotated[str, Field(max_length=1024), AfterValidator(check_model_name)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
ShortText = Annotated[str, Field(max_length=255, pattern=r"^[^\x00]*$")]
LabelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]*$", max_length=128)]
Labels = Annotated[dict[LabelName, ShortText], Field(max_length=64)]
Priority = Annotated[int, Field(ge=-1000, le=1000)]
MAX_COUNT = 10**9


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read it as 1, and YAML writes it for `yes` and `on`."""
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("Should not be true or false")
        return value


def conflict(field: str, message: str) -> ValidationError:
    """A fault between fields, laid at one of them."""
    fault = InitErrorDetails(
        type="value_error", loc=tuple(field.split(".")), input=None, ctx={"error": ValueError(message)}
    )
    return ValidationError.from_exception_data("Spec", [fault])


def chosen_by(field: str, *names: str) -> Discriminator:
    """Picks a union's member by one of its fields. The first name is the default."""

    def name_of(value: Any) -> Any:
        return value.get(field, names[0]) if isinstance(value, dict) else getattr(value, field, None)

    message = f"Should be an object whose {field} is one of {', '.join(names)}"
    return Discriminator(name_of, custom_error_type=f"unknown_{field}", custom_error_message=message)
