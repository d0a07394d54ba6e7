import mmdet

_base_ = mmdet.__path__[0] + "/.mim/configs/solov2/solov2_light_r18_fpn_3x_coco.py"
custom_imports = dict(imports=["mmcompat"])

# The base's learning rate is for 16 images a step. This scales it to the ranks and batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=16)
