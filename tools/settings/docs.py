"""Generates the tables of docs/settings.md."""

from tools.settings.parameters import Parameter

# Each table's heading, by its first field. Any other field joins the table of the field before it.
_HEADINGS = {
    "cluster_name": "Start with these",
    "hook_name": "The hook and [the deadline](drain.md#the-deadline)",
    "follow_autoscaler": "[Ways to leave](departures.md) and [join](roll-an-ami.md)",
    "nlb_min_drain": "[Load balancers](drain.md#load-balancers)",
    "order": "[Pods](pods.md)",
    "outcome_topic_arn": "[Signals](runbook.md)",
    "create_access_entry": "[The stack](install.md)",
    "gate_vpc_id": "[The gate](install.md#the-gate)",
}
_HEAD = ("| Parameter | Variable | Default | Means |", "|---|---|---|---|")


def tables(parameters: list[Parameter]) -> list[str]:
    lines: list[str] = []
    for parameter in parameters:
        if heading := _HEADINGS.get(parameter.field):
            lines += ["", f"## {heading}", "", *_HEAD]
        variable = f"`{parameter.variable}`" if parameter.variable else "-"
        without_default = "required" if parameter.is_required else "empty"
        default = f"`{parameter.default_text}`" if parameter.default_text else without_default
        lines.append(f"| `{parameter.name}` | {variable} | {default} | {parameter.markdown} |")
    return [*lines, ""]
