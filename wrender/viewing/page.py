"""The viewer's web page, through viser."""

import math
import socket
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from wrender.io.extras import import_extra
from wrender.io.sheets import to_bytes
from wrender.model.lights import EnvMap
from wrender.transport.rendering import _check_count
from wrender.transport.scene import Scene
from wrender.viewing.display import layers_of
from wrender.viewing.progressive import Progressive, Request
from wrender.viewing.upright import Up, Upright

OWN_LIGHT = "(as fitted)"


def request_of(camera: Any, size: int) -> Request:
    """The view of one of viser's cameras, which look down +z with +y down and have a vertical field of view."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(np.roll(camera.wxyz, -1)).as_matrix() * [1, -1, -1]
    pose[:3, 3] = camera.position
    # Only the canvas's shape counts: viser changes its pixels with the load, which must not restart the picture.
    canvas = np.maximum([camera.image_width, camera.image_height], 1)
    width, height = np.maximum((size * canvas / canvas.max()).round(), 1).astype(int).tolist()
    fov_deg = math.degrees(2 * math.atan(math.tan(camera.fov / 2) * width / height))
    return Request(tuple(pose.round(5).flatten().tolist()), fov_deg, width, height)


class _Visitor:
    """One browser tab, with controls and a picture of its own. Names go only where viser shows plain text."""

    def __init__(self, client: Any, picture: Progressive) -> None:
        self.client, self.picture, gui = client, picture, client.gui
        lit = picture.scene.has_materials
        self.layer = gui.add_dropdown("Layer", layers_of(picture.scene))
        self.light = gui.add_dropdown("Light", [OWN_LIGHT, *picture.skies], visible=lit)
        self.rotation = gui.add_slider("Rotation", -180, 180, 1, 0, visible=lit)
        self.exposure = gui.add_slider("Exposure", -6.0, 6.0, 0.1, 0.0)
        self.status = gui.add_text("Picture", "", disabled=True)

    def step(self, size: int) -> bool:
        request = request_of(self.client.camera, size)._replace(
            layer=self.layer.value,
            light=None if self.light.value == OWN_LIGHT else self.light.value,
            rotation=self.rotation.value,
            exposure=self.exposure.value,
        )
        if (frame := self.picture.step(request)) is None:
            return False
        self.client.scene.set_background_image(to_bytes(frame), "jpeg", jpeg_quality=88)
        self.status.value = f"{frame.shape[1]} × {frame.shape[0]}, {max(1, int(self.picture.spp))} spp"
        return True


class Page:
    """A server, from its construction until `close`. It renders only in `step`, on the caller's thread.

    Args:
        skies: Other lights to choose from, by name.
        port: If it is taken, the next free one is used.
        size: The longer side of the final picture, in pixels.
    """

    def __init__(self, scene: Scene, skies: Mapping[str, EnvMap], up: Up, host: str, port: int, size: int) -> None:
        _check_count("port", port, 0, 2**16 - 1)
        _check_count("size", size, 16, 4096)
        self.scene, self.skies, self.upright, self.size = scene, skies, Upright.of(scene, up), size
        self._visitors: dict[int, _Visitor] = {}
        try:  # viser would wait for ever.
            socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            raise OSError(f"host must be an address of this machine, but is {host!r} ({error})") from None

        class Private(import_extra("viser", "view").ViserServer):  # type: ignore[misc]
            def request_share_url(self, verbose: bool = True) -> None:
                """Any visitor could otherwise open a public tunnel."""

        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")  # A tab may close during a frame.
        self.server = Private(host, port, label="wrender", verbose=False)
        self.server.gui.configure_theme(show_share_button=False, show_logo=False)
        camera = self.server.initial_camera
        camera.position, camera.look_at, camera.fov = (0.0, -2.5, 1.45), (0.0, 0.0, 0.0), math.radians(40)

    def step(self) -> bool:
        """Send each visitor its next picture, and say whether any needed one."""
        self._visitors = {
            key: self._visitors.get(key) or _Visitor(client, Progressive(self.scene, self.upright, self.skies))
            for key, client in self.server.get_clients().items()
        }
        return sum(visitor.step(self.size) for visitor in self._visitors.values()) > 0

    def close(self) -> None:
        self.server.stop()
