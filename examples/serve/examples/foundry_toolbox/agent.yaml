kind: hosted
name: toolbox-agent
description: A GitHub Copilot agent with skills and the tools of a Foundry toolbox
protocols:
  - protocol: responses
    # With 2.0.0 the platform sends the call id, by which the toolbox tells users apart.
    version: 2.0.0
resources:
  cpu: "1"
  memory: 2Gi
environment_variables:
  - name: GITHUB_TOKEN
    value: ${GITHUB_TOKEN}
  - name: GITHUB_COPILOT_MODEL
    value: ${GITHUB_COPILOT_MODEL}
  - name: TOOLBOX_NAME
    value: agent-tools
