"""Upstream's tests that fail with mmcompat on purpose: a pattern for their names, and the reason."""

REFUSALS = {
    "test_deformconv_float": "It expects an error for a batch that `im2col_step` does not divide. Any batch works.",
    "annotation_ids_unique": "It expects an error for repeated annotation ids. They are numbered anew.",
    "test_(cityscapes|coco|obj365v[12])_(dataset|with_unsorted)|test_coco_occluded": (
        "Its file has an annotation of a category that it does not declare, which stock drops without a word."
    ),
}
