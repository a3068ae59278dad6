"""Workers as pods of a RayCluster, which the KubeRay operator makes."""
