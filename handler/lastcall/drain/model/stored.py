"""What the journal's records are built from."""

from pydantic import BaseModel, ConfigDict

Target = dict[str, str | int]  # As the API listed it, since it must be sent back the same.


class Stored(BaseModel):
    # Keeps the fields of a newer release, whose passes can alternate with ours in a deploy.
    model_config = ConfigDict(extra="allow")
