"""Runs doctor, and reads its JSON."""

from lastcall.probes.in_function import ACCESS_CHECKS

WITHOUT_ACCESS = [f"--skip={name}" for name in ("function", *ACCESS_CHECKS)]


class Report:
    def __init__(self, lastcall, *flags):
        result = lastcall("doctor", "-o", "json", *flags)
        self.code = result.code
        self.checks = {check["name"]: check for check in result.json["checks"]}

    @property
    def trouble(self):
        """The status of each check that ran, or should have, and did not pass."""
        return {
            name: check["status"]
            for name, check in self.checks.items()
            if check["status"] not in ("ok", "skipped")
        }

    def subjects(self, check):
        return sorted(finding["subject"] for finding in self.checks[check]["findings"])

    def about(self, check, subject=None):
        """Returns a check's problems and fixes as one text, optionally for only one subject."""
        texts = [
            f"{finding['problem']} {finding['fix']}"
            for finding in self.checks[check]["findings"]
            if subject in (None, finding["subject"])
        ]
        assert texts, f"{check} found nothing about {subject}"
        return " ".join(texts)
