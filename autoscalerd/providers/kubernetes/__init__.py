"""The little of Kubernetes that the KubeRay and vSphere drivers share."""
