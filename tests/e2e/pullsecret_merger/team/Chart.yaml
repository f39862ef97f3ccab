apiVersion: v2
name: team
description: A team's own chart, whose ServiceAccount lists pull Secrets
version: 1.0.0
