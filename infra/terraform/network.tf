data "aws_subnet" "first" {
  count = local.in_vpc ? 1 : 0
  id    = var.subnet_ids[0]
}

# Lambda deletes a function's network interfaces up to 20 minutes after the function, and needs its
# role for that. Terraform waits for them only when it deletes a security group that they have. So
# this group, which has no rules, stands between the function and the role.
resource "aws_security_group" "interfaces" {
  count       = local.in_vpc ? 1 : 0
  name_prefix = "${local.name}-"
  description = "Allows nothing. It keeps the role until Lambda has deleted the interfaces."
  vpc_id      = data.aws_subnet.first[0].vpc_id
  tags        = var.tags
  depends_on  = [aws_iam_role_policy_attachment.vpc, aws_iam_role_policy_attachment.gate_vpc]

  lifecycle {
    # So that a function that leaves the VPC is changed first. Until then it holds the group.
    create_before_destroy = true
  }
}
