# The function's IAM role and its access to the cluster. docs/permissions.md gives the reason for
# each statement.

locals {
  boundary    = var.permissions_boundary_arn == "" ? null : var.permissions_boundary_arn
  cluster_arn = "arn:${local.partition}:eks:${local.here}:cluster/${var.cluster_name}"
  vpc_policy  = "arn:${local.partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"
  lambda_may_assume = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })
}

resource "aws_iam_role" "function" {
  # IAM roles are global, and two regions may each have a cluster of this name, so the role's name
  # includes the region.
  name                 = "${local.name}-${local.region}"
  permissions_boundary = local.boundary
  assume_role_policy   = local.lambda_may_assume
  tags                 = var.tags
}

resource "aws_iam_role_policy_attachment" "vpc" {
  count      = local.in_vpc ? 1 : 0
  role       = aws_iam_role.function.name
  policy_arn = local.vpc_policy
}

locals {
  always = [
    {
      Sid      = "Logs"
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = "${aws_cloudwatch_log_group.function.arn}:*"
    },
    {
      Sid      = "Trigger"
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
      Resource = aws_sqs_queue.main.arn
    },
    {
      Sid      = "WakeUps"
      Action   = "sqs:SendMessage"
      Resource = aws_sqs_queue.main.arn
    },
    {
      Sid      = "Journal"
      Action   = ["dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem"]
      Resource = aws_dynamodb_table.journal.arn
    },
    {
      Sid       = "OutcomeEvents"
      Action    = "events:PutEvents"
      Resource  = "arn:${local.partition}:events:${local.here}:event-bus/default"
      Condition = { StringEquals = { "events:source" = "lastcall" } }
    },
    {
      Sid      = "Cluster"
      Action   = "eks:DescribeCluster"
      Resource = local.cluster_arn
    },
    {
      Sid      = "NodeGroups"
      Action   = "eks:DescribeNodegroup"
      Resource = "arn:${local.partition}:eks:${local.here}:nodegroup/${var.cluster_name}/*"
    },
    {
      Sid = "ReadsThatTakeNoResource"
      Action = [
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribeAutoScalingInstances",
        "autoscaling:DescribeInstanceRefreshes",
        "autoscaling:DescribeLifecycleHooks",
        "autoscaling:DescribeWarmPool",
        "ec2:DescribeInstanceStatus",
        "ec2:DescribeInstances",
        "elasticloadbalancing:DescribeInstanceHealth",
        "elasticloadbalancing:DescribeLoadBalancerAttributes",
        "elasticloadbalancing:DescribeLoadBalancers",
        "elasticloadbalancing:DescribeTags",
        "elasticloadbalancing:DescribeTargetGroupAttributes",
        "elasticloadbalancing:DescribeTargetGroups",
        "elasticloadbalancing:DescribeTargetHealth",
      ]
      Resource = "*"
    },
    {
      Sid = "ReadsThatBalancersNeed"
      Action = [
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSubnets",
        "ec2:DescribeVpcClassicLink",
        "ec2:DescribeVpcs",
      ]
      Resource = "*"
    },
  ]

  publishing = var.outcome_topic_arn == "" ? [] : [{
    Sid      = "OutcomeMessages"
    Action   = "sns:Publish"
    Resource = var.outcome_topic_arn
  }]

  deregistering = var.watch_only ? [] : [{
    Sid = "Deregister"
    Action = [
      "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
      "elasticloadbalancing:DeregisterTargets",
      "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
      "elasticloadbalancing:RegisterTargets",
    ]
    Resource = [
      "arn:${local.partition}:elasticloadbalancing:${local.here}:loadbalancer/*",
      "arn:${local.partition}:elasticloadbalancing:${local.here}:targetgroup/*",
    ]
  }]

  using_key = [for key in compact([var.kms_key_arn]) : {
    Sid       = "Key"
    Effect    = "Allow"
    Action    = ["kms:Decrypt", "kms:GenerateDataKey"]
    Resource  = key
    Condition = { StringEquals = { "kms:ViaService" = ["sqs.${local.region}.amazonaws.com", "dynamodb.${local.region}.amazonaws.com"] } }
  }]

  no_targets = { Effect = "Deny", Action = ["elasticloadbalancing:Deregister*", "elasticloadbalancing:Register*"], Resource = "*" }
  not_shared = { "aws:ResourceTag/kubernetes.io/cluster/${var.cluster_name}" = "true" }
  # Another cluster's load balancers are recognised by the tags that the AWS Load Balancer
  # Controller, Auto Mode and the in-tree controller set.
  of_other_clusters = {
    OfAnotherController = {
      Null            = merge(local.not_shared, { "aws:ResourceTag/elbv2.k8s.aws/cluster" = "false" })
      StringNotEquals = { "aws:ResourceTag/elbv2.k8s.aws/cluster" = var.cluster_name }
    }
    OfAnotherAutoModeCluster = {
      Null            = merge(local.not_shared, { "aws:ResourceTag/eks:eks-cluster-name" = "false" })
      StringNotEquals = { "aws:ResourceTag/eks:eks-cluster-name" = var.cluster_name }
    }
    OfAnotherClustersService = {
      Null = merge(local.not_shared, { "aws:ResourceTag/kubernetes.io/service-name" = "false" })
    }
  }

  our_groups = {
    SelfManagedGroups = { Null = { "aws:ResourceTag/kubernetes.io/cluster/${var.cluster_name}" = "false" } }
    ManagedGroups     = { StringEquals = { "aws:ResourceTag/eks:cluster-name" = var.cluster_name } }
  }
}

resource "aws_iam_role_policy" "run" {
  name = "run"
  role = aws_iam_role.function.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for one in concat(local.always, local.publishing, local.deregistering, local.using_key) : merge(one, { Effect = "Allow" })]
  })
}

resource "aws_iam_role_policy" "lifecycle_actions" {
  name = "lifecycle-actions"
  role = aws_iam_role.function.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for sid, condition in local.our_groups : {
      Sid       = sid
      Effect    = "Allow"
      Action    = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
      Resource  = "arn:${local.partition}:autoscaling:${local.here}:autoScalingGroup:*:autoScalingGroupName/*"
      Condition = condition
    }]
  })
}

resource "aws_iam_role_policy" "other_clusters" {
  name = "other-clusters"
  role = aws_iam_role.function.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for sid, condition in local.of_other_clusters : merge(local.no_targets, { Sid = sid, Condition = condition })]
  })
}

resource "aws_iam_role_policy" "tagged_balancers" {
  count = var.balancer_tag == "" ? 0 : 1
  name  = "tagged-balancers"
  role  = aws_iam_role.function.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [merge(local.no_targets, {
      Sid       = "WithoutTheTag"
      Condition = { StringNotEquals = { "aws:ResourceTag/${split("=", var.balancer_tag)[0]}" = split("=", var.balancer_tag)[1] } }
    })]
  })
}

resource "aws_eks_access_entry" "function" {
  count             = var.create_access_entry ? 1 : 0
  cluster_name      = var.cluster_name
  principal_arn     = aws_iam_role.function.arn
  kubernetes_groups = ["lastcall"]
  tags              = var.tags
}
