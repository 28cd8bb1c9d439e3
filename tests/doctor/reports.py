"""Reads doctor's JSON."""

from lastcall.probes.access import ACCESS_CHECKS

WITHOUT_ACCESS = [f"--skip={name}" for name in ("function", *ACCESS_CHECKS)]


class Report:
    def __init__(self, lastcall, *flags):
        result = lastcall("doctor", "-o", "json", *flags)
        self.code = result.code
        self.checks = {each["name"]: each for each in result.json["checks"]}

    @property
    def trouble(self):
        """The status of each check that ran, or should have, and did not pass."""
        statuses = {name: each["status"] for name, each in self.checks.items()}
        return {name: each for name, each in statuses.items() if each not in ("ok", "skipped")}

    def subjects(self, check):
        return sorted(each["subject"] for each in self.checks[check]["findings"])

    def about(self, check, subject=None):
        """Problems and fixes, as one text."""
        found = [
            f"{each['problem']} {each['fix']}"
            for each in self.checks[check]["findings"]
            if subject in (None, each["subject"])
        ]
        assert found, f"{check} found nothing about {subject}"
        return " ".join(found)
