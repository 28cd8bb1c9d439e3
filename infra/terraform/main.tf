# lastcall as a Terraform module. It creates the same resources as template.yaml, and a test
# compares the two. See docs/install.md, and example/ for its use with terraform-aws-modules/eks.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.20"
    }
    random = {
      source  = "hashicorp/random"
      version = ">= 3.4"
    }
  }
}

variable "package" {
  description = "The path of the function's zip: a release's, or the one that `lastcall package --output FILE` wrote."
  type        = string
}

variable "name" {
  description = "What the resources' names begin with. By default, lastcall and the cluster's name. Changing it replaces the journal."
  type        = string
  default     = null
  validation {
    condition     = var.name == null || can(regex("^[0-9A-Za-z][A-Za-z0-9_-]{0,40}$", var.name))
    error_message = "name must be at most 41 letters, digits, _ and -."
  }
}

variable "tags" {
  description = "For each resource that takes tags."
  type        = map(string)
  default     = {}
}

data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  # A cluster's name can have 100 characters, but an IAM role's or an EventBridge rule's only 64.
  short_cluster = length(var.cluster_name) <= 32 ? var.cluster_name : "${substr(var.cluster_name, 0, 23)}-${substr(sha1(var.cluster_name), 0, 8)}"

  name      = coalesce(var.name, "lastcall-${local.short_cluster}")
  partition = data.aws_partition.this.partition
  region    = data.aws_region.this.region
  here      = "${local.region}:${data.aws_caller_identity.this.account_id}"
  in_vpc    = length(var.subnet_ids) > 0
  key       = var.kms_key_arn == "" ? null : var.kms_key_arn

  # `terraform destroy` must work even if the zip is missing.
  package_hash = fileexists(var.package) ? filebase64sha256(var.package) : null
}
