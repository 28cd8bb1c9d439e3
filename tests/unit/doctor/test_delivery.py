"""The way from rule to queue to function, and the versions of the parts."""

from lastcall_cli.doctor.installation import policy_allows


def test_a_queues_policy_is_read_as_iam_reads_it():
    rule = "arn:aws:events:eu-west-1:1:rule/a"
    allow = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "SQS:*"}
    deny = {"Effect": "Deny", "Principal": "*", "Action": ["sqs:SendMessage"]}

    def only(statement, operator, value, key="aws:SourceArn"):
        return statement | {"Condition": {operator: {key: value}}}

    assert policy_allows([only(allow, "ArnLike", rule[:-1] + "*")], rule)
    assert not policy_allows([only(allow, "ArnEquals", [rule + "b"])], rule)
    assert not policy_allows([allow, deny], rule)
    assert policy_allows([allow, only(deny, "ArnNotEquals", rule)], rule)
    assert policy_allows([allow, only(deny, "Bool", "false", "aws:SecureTransport")], rule)
    assert not policy_allows([allow | {"Principal": {"Service": "sns.amazonaws.com"}}], rule)
