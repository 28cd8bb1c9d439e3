# lastcall with terraform-aws-modules/eks. Applying this example creates a cluster that costs money.
#
#   lastcall package --output lastcall.zip
#   terraform apply
#   aws eks update-kubeconfig --name staging
#   lastcall setup --cluster staging
#   terraform apply -var hooks=true

variable "vpc_id" {
  type = string
}

variable "private_subnet_ids" {
  description = "Subnets that have NAT."
  type        = list(string)
}

variable "hooks" {
  description = "Set it once `lastcall setup` passes, and keep it set."
  type        = bool
  default     = false
}

module "eks" {
  # checkov:skip=CKV_TF_1:A registry's module is pinned by its version.
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.0"

  name                                     = "staging"
  kubernetes_version                       = "1.35"
  vpc_id                                   = var.vpc_id
  subnet_ids                               = var.private_subnet_ids
  endpoint_public_access                   = true
  enable_cluster_creator_admin_permissions = true

  addons = {
    coredns    = {}
    kube-proxy = {}
    vpc-cni    = { before_compute = true }
  }

  self_managed_node_groups = {
    workers = { instance_type = "m6i.large", min_size = 2, max_size = 6, desired_size = 3 }
  }
}

module "lastcall" {
  source = "../"

  cluster_name = module.eks.cluster_name
  package      = "${path.module}/lastcall.zip"
  tags         = { team = "platform" }

  # The gate, which only the control plane can reach. Give it one subnet in each zone.
  gate                 = "private"
  gate_vpc_id          = var.vpc_id
  gate_subnet_ids      = var.private_subnet_ids
  gate_source_group_id = module.eks.cluster_security_group_id

  # These two put the functions in the VPC, so that they can reach a private API endpoint.
  subnet_ids         = var.private_subnet_ids
  security_group_ids = [module.eks.cluster_primary_security_group_id]

  # For a managed node group, use group.node_group_autoscaling_group_names[0].
  groups = {
    for key, group in module.eks.self_managed_node_groups : key => group.autoscaling_group_name if var.hooks
  }
}
