"""Render a GLB with Blender's Cycles. `export.py` runs this in a Python that has `bpy`, with the name of a job file."""

import json
import math
import sys
from pathlib import Path

import bpy
from mathutils import Matrix

job = json.loads(Path(sys.argv[-1]).read_text())
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath=job["glb"])
scene = bpy.context.scene
scene.render.engine, scene.render.film_transparent = "CYCLES", True
scene.render.resolution_x, scene.render.resolution_y = job["size"]
scene.render.threads_mode, scene.render.threads = "FIXED", job["threads"]
scene.render.image_settings.file_format = "OPEN_EXR"  # Linear, so no view transform applies.
cycles = scene.cycles
cycles.samples, cycles.use_adaptive_sampling, cycles.use_denoising = job["spp"], False, False
cycles.pixel_filter_type, cycles.filter_width = "BOX", 1.0
cycles.max_bounces = cycles.diffuse_bounces = cycles.glossy_bounces = 7  # After the first scattering
cycles.sample_clamp_indirect = cycles.blur_glossy = 0

scene.world = bpy.data.worlds.new("world")
nodes = scene.world.node_tree.nodes
sky = nodes.new("ShaderNodeTexEnvironment")
scene.world.node_tree.links.new(sky.outputs["Color"], nodes["Background"].inputs["Color"])
scene.camera = bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
scene.collection.objects.link(scene.camera)
scene.camera.data.sensor_fit = "HORIZONTAL"

for shot in job["shots"]:
    sky.image = bpy.data.images.load(shot["light"], check_existing=True)
    scene.camera.matrix_world = Matrix(shot["to_world"])
    scene.camera.data.angle = 2 * math.atan(job["size"][0] / 2 / shot["focal"])
    scene.render.filepath = shot["out"]
    bpy.ops.render.render(write_still=True)
