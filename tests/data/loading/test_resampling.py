import pytest
import torch

import mmcompat
from tests.datasets import Case


class Picky:
    def __init__(self, ending, raises=False):
        self.ending, self.raises = ending, raises

    def __call__(self, results):
        if not (results.get("filename") or results["img_path"]).endswith(self.ending):
            return results
        if self.raises:
            raise KeyError("000359")
        return None


def picky(case, split="train", **options):
    return case.dataset(split, [dict(type="LoadImageFromFile"), Picky(**options)])


def test_a_rejected_sample_is_replaced_alike_and_counted(tmp_path):
    dataset = picky(Case(tmp_path), ending="2.jpg")
    assert dataset[1]["img"].tolist() == dataset[1]["img"].tolist()
    assert dataset.mmcompat_resampler.rejections[1] >= 2


@pytest.mark.patch("rejections", "samples")
def test_running_out_names_the_samples_and_the_transform(tmp_path):
    with pytest.raises(mmcompat.UserError, match=r"Picky returned nothing for \S+/1.jpg \(sample 0\)"):
        picky(Case(tmp_path), ending=".jpg")[0]


def test_a_workers_exception_names_file_index_and_transform(tmp_path):
    loader = torch.utils.data.DataLoader(picky(Case(tmp_path), ending="2.jpg", raises=True), None, num_workers=1)
    with pytest.raises(mmcompat.UserError, match=r"^Sample 1 \(\S+2.jpg\) failed in the transform Picky: KeyError"):
        list(loader)


def test_skip_replaces_up_to_its_share_and_never_in_evaluation(tmp_path):
    case = Case(tmp_path)
    case.settings["mmcompat_cfg"].update(on_bad_sample="skip")
    assert len(list(picky(case, ending="2.jpg", raises=True))) == 4
    with pytest.raises(mmcompat.UserError, match="2 of 4 samples are bad"):
        list(picky(case, ending=("2.jpg", "3.jpg"), raises=True))
    for raises in (False, True):
        with pytest.raises(mmcompat.UserError, match="2.jpg"):
            picky(case, "val", ending="2.jpg", raises=raises)[1]


def test_wraps_any_dataset():
    dataset = mmcompat.RetryingDataset(range(10), lambda value: value if value % 2 else None, seed=0)
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork")
    assert all(value % 2 for value in loader)
    assert dataset.rejections >= 5
