"""Types that several requests share."""

from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Body(BaseModel):
    """A misspelt field is an error, not a change that silently fails."""

    model_config = ConfigDict(extra="forbid")


def _known_zone(name: str) -> str:
    if name and name not in available_timezones():
        raise ValueError("the time zone is not one such as Europe/Madrid or UTC")
    return name


ZoneName = Annotated[str, AfterValidator(_known_zone), Field(examples=["Europe/Madrid"])]
