data "aws_subnet" "first" {
  count = local.in_vpc ? 1 : 0
  id    = var.subnet_ids[0]
}

# Lambda deletes a function's network interfaces up to 20 minutes after the function, and needs the
# function's role to do so. Terraform waits for those interfaces only when it deletes one of their
# security groups. So this security group, which has no rules, is destroyed after the function and
# before the role.
resource "aws_security_group" "interfaces" {
  count       = local.in_vpc ? 1 : 0
  name_prefix = "${local.name}-"
  description = "Allows nothing. It keeps the role until Lambda has deleted the interfaces."
  vpc_id      = data.aws_subnet.first[0].vpc_id
  tags        = var.tags
  depends_on  = [aws_iam_role_policy_attachment.vpc, aws_iam_role_policy_attachment.gate_vpc]

  lifecycle {
    # When the function leaves the VPC, Terraform must change the function first, because the
    # security group cannot be deleted while the function uses it.
    create_before_destroy = true
  }
}
