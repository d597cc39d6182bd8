apiVersion: v2
name: gpudra
description: Gives pods NVIDIA GPUs, real or simulated, through DRA or the device-plugin API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.23.0-0"
keywords: [gpu, nvidia, dra, device-plugin]
