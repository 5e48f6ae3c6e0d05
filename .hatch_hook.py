"""At install time, leave out the dependencies that have no wheel for this platform.

pip would try to compile them, fail, and install nothing. An environment marker can't do this job,
because none tells Alpine from any other Linux.
"""

import re

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags
from packaging.requirements import Requirement


class LeaveOutWhatHasNoWheel(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        metadata["dependencies"] = list(filter(self.has_wheel, self.config["dependencies"]))

    def has_wheel(self, requirement: str) -> bool:
        platforms = self.config["wheels"].get(Requirement(requirement).name, ".*")
        return any(re.fullmatch(platforms, platform) for platform in tags.platform_tags())
