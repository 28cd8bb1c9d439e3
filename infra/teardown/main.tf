# Runs `lastcall teardown` at the start of `terraform destroy`. See docs/teardown.md.

terraform {
  required_version = ">= 1.4"
}

variable "cluster" {
  type = string
}

variable "region" {
  type = string
}

resource "terraform_data" "teardown" {
  # Never use triggers_replace here: replacing this resource would empty the cluster.
  input = { cluster = var.cluster, region = var.region }

  provisioner "local-exec" {
    when        = destroy
    command     = "lastcall teardown \"$CLUSTER\" --region \"$REGION\" --execute --yes"
    environment = { CLUSTER = self.input.cluster, REGION = self.input.region }
  }
}
