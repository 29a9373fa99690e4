"""Stands for a user's cluster: a private Ray whose default application, on the given port, tells Ray's address."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "samples/serving"))

from ray_deployment import prepare_private_ray, ray, serve  # The sample must be the first to import Ray.

with tempfile.TemporaryDirectory() as home:
    address = ray.init(**prepare_private_ray(home)).address_info["gcs_address"]
    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})

    @serve.deployment(ray_actor_options={"num_cpus": 0})
    def tell_address(request):
        return address

    serve.run(tell_address.bind(), blocking=True)
