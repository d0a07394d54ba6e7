import mmdet

_base_ = mmdet.__path__[0] + "/.mim/configs/detectors/detectors_cascade_rcnn_r50_1x_coco.py"
custom_imports = dict(imports=["mmcompat"])

# The base's learning rate is for 16 images a step. This scales it to the ranks and batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=16)
