apiVersion: v2
name: paceline
description: The Paceline operator, which runs TrainingJobs, and its REST API
type: application
version: 0.1.0
# For a preStop hook that sleeps without a shell.
kubeVersion: ">=1.30.0-0"
