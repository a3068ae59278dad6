from tests.support import scenes

gcs, cloud = scenes.gcs, scenes.cloud
