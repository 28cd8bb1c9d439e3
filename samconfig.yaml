# Defaults for the SAM CLI. A samconfig.toml of your own replaces this file.
version: 0.1
default:
  deploy:
    parameters:
      # With no build, SAM would deploy the source without its dependencies, and report success.
      # The key template_file would also move this file's folder, where --guided saves answers.
      template: .aws-sam/build/template.yaml
