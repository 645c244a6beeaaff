"""Each family's processor against transformers': the same ids and positions, and the same pixel values."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from support import processors
from support.pictures import encoded, ffmpeg, film, picture, write_video
from support.probe import ProbeError

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE, VIDEO = (f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ["image", "video"])
QWENS = ["Qwen2VL", "Qwen2_5_VL", "Qwen3VL"]


class Pair:
    """One processor's folder, as transformers and Quire read it."""

    def __init__(self, probe, scratch, theirs, folder):
        self.probe, self.scratch, self.theirs, self.folder = probe, scratch, theirs, folder

    def ours(self, text, *media, **fields):
        files = []
        for index, medium in enumerate(media):
            if isinstance(medium, Path):
                files.append(["video", str(medium)])
            else:
                (self.scratch / f"{index}.png").write_bytes(encoded(medium, compress_level=0))
                files.append(["image", str(self.scratch / f"{index}.png")])
        out = self.scratch / "rows"
        reply = self.probe("process", folder=str(self.folder), text=text, media=files, out=str(out), **fields)
        rows = np.split(np.fromfile(out, np.float32), np.cumsum(np.prod(reply["shapes"], axis=1))[:-1])
        return SimpleNamespace(
            **reply, rows=[own.reshape(shape) for own, shape in zip(rows, reply["shapes"], strict=True)]
        )

    def both(self, text, images, filler, **changes):
        ours = self.ours(text, *images, changes=changes)
        theirs = self.theirs(text=[text], images=[images], add_special_tokens=False, return_tensors="pt", **changes)
        assert ours.ids == theirs["input_ids"][0].tolist()
        replaced = [index for first, count in ours.spans for index in range(first, first + count)]
        assert replaced == np.flatnonzero(np.array(ours.ids) == self.theirs.tokenizer.vocab[filler]).tolist()
        return ours, theirs


@pytest.fixture(scope="module")
def pair_of(media_probe, tmp_path_factory):
    def pair_of(theirs, stem, **config):
        folder = tmp_path_factory.mktemp(stem)
        theirs.save_pretrained(folder)
        config = {"architectures": [f"{stem}ForConditionalGeneration"]} | config
        (folder / "config.json").write_text(json.dumps(config))
        return Pair(media_probe, folder, theirs, folder)

    return pair_of


def patches(pictures, side):
    """From [frame][channel][y][x]."""
    frames, _, height, width = pictures.shape
    cut = pictures.numpy().reshape(frames, 3, height // side, side, width // side, side)
    return cut.transpose(0, 2, 4, 1, 3, 5).reshape(frames, height // side, width // side, -1)


def by_blocks(rows):
    """Qwen's processor lists patches by blocks of two by two."""
    frames, height, width, numbers = rows.shape
    return rows.reshape(frames, height // 2, 2, width // 2, 2, numbers).swapaxes(2, 3).reshape(-1, numbers)


@pytest.fixture(scope="module")
def smolvlm(media_probe, tmp_path_factory):
    folder = snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt"])
    theirs = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
    return Pair(media_probe, tmp_path_factory.mktemp("smolvlm"), theirs, folder)


@pytest.mark.parametrize(
    ("size", "changes"),
    [
        ((640, 427), {}),
        ((31, 900), {"size": {"longest_edge": 800}}),
        ((300, 301), {"size": {"longest_edge": 700}}),
        ((100, 60), {"size": {"longest_edge": 512}}),
        ((100, 60), {"size": {"longest_edge": 600}, "do_image_splitting": False}),
    ],
)
def test_smolvlm(smolvlm, size, changes):
    ours, theirs = smolvlm.both("User:<image>\nWhat is this?", [picture(*size)], "<image>", **changes)
    np.testing.assert_array_equal(ours.rows[0], patches(theirs["pixel_values"][0], 16))


def test_tiles_that_are_not_whole_patches_lose_their_last_pixels(smolvlm, pair_of):
    pair = pair_of(smolvlm.theirs, "Idefics3", vision_config={"patch_size": 14})
    ours, theirs = pair.both("<image>", [picture(300, 301)], "<image>", size={"longest_edge": 700})
    np.testing.assert_array_equal(ours.rows[0], patches(theirs["pixel_values"][0][..., :504, :504], 14))


@pytest.fixture(scope="module")
def qwens(pair_of):
    return {
        stem: pair_of(processors.qwen_processor(stem), stem, vision_config={"tokens_per_second": 2}) for stem in QWENS
    }


def rope_index(stem, inputs):
    model = getattr(transformers, f"{stem}Model")
    bare = model.__new__(model)
    bare.__dict__["config"] = SimpleNamespace(vision_config=SimpleNamespace(spatial_merge_size=2, tokens_per_second=2))
    return bare.get_rope_index(**inputs)[0][:, 0].T.tolist()


@pytest.mark.parametrize("stem", QWENS)
@pytest.mark.parametrize("changes", [{}, {"min_pixels": 5000, "max_pixels": 50000}])
def test_qwen_images(qwens, stem, changes):
    # Sides of 70 and 80 lie halfway between two numbers of tokens.
    images = [picture(640, 427), picture(5, 90), picture(70, 80)]
    ours, theirs = qwens[stem].both(f"a{IMAGE}{IMAGE}b c{IMAGE}d", images, "<|image_pad|>", **changes)
    np.testing.assert_array_equal(np.concatenate([by_blocks(rows) for rows in ours.rows]), theirs["pixel_values"])
    assert ours.positions == rope_index(stem, theirs)


def test_qwens_older_files_and_the_engines_bound(qwens, tmp_path):
    pair = qwens["Qwen2VL"]
    for name in ["config.json", "tokenizer.json"]:
        (tmp_path / name).write_bytes((pair.folder / name).read_bytes())
    (tmp_path / "preprocessor_config.json").write_text('{"min_pixels": 3136, "max_pixels": 78400}')
    older = Pair(pair.probe, tmp_path, None, tmp_path)
    photo = picture(560, 560)
    assert older.ours(IMAGE, photo).spans == [[1, 100]]
    assert older.ours(IMAGE, photo, max_frame_tokens=25).spans == [[1, 25]]
    assert older.ours(IMAGE, photo, changes={"size": {"longest_edge": 313600}}).spans == [[1, 400]]
    with pytest.raises(ProbeError, match="at most 200 times"):
        older.ours(IMAGE, picture(402, 2))
    with pytest.raises(ProbeError, match="'max_pixel', but this model's processor takes only min_pixels, max_pixels"):
        older.ours(IMAGE, photo, changes={"max_pixel": 1})


def check_video(pair, path, frames, rate, **changes):
    ours = pair.ours(f"a{VIDEO}b", path, changes=changes)
    metadata = [{"total_num_frames": len(frames), "fps": rate}]
    sampling = {"do_sample_frames": True, "fps": None if "num_frames" in changes else 2} | changes
    theirs = pair.theirs(text=[f"a{VIDEO}b"], videos=[frames], video_metadata=metadata, return_tensors="pt", **sampling)
    assert ours.ids == theirs["input_ids"][0].tolist()
    # Its videos are resized by torchvision, whose weights have fewer bits than Pillow's.
    levels = np.abs(by_blocks(ours.rows[0]) - theirs["pixel_values_videos"].numpy()) * 255
    assert levels.max() * min(pair.theirs.video_processor.image_std) < 2.01
    return ours, theirs


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    frames = film(36, 170, 100)
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mkv", frames, 12), frames


@pytest.mark.parametrize("stem", QWENS)
def test_qwen_video(qwens, clip, stem):
    ours, theirs = check_video(qwens[stem], *clip, 12)
    assert ours.positions == rope_index(stem, theirs)


@pytest.mark.parametrize(
    "changes", [{"num_frames": 5}, {"fps": 100, "size": {"shortest_edge": 4096, "longest_edge": 200000}}]
)
def test_qwen3_video_settings(qwens, clip, changes):
    check_video(qwens["Qwen3VL"], *clip, 12, **changes)


def test_text_after_a_long_video_counts_on_from_its_last_frame(qwens, clip):
    """As Qwen2.5-VL's report and vLLM have it. transformers rounds a frame's seconds down, here to none."""
    ours = qwens["Qwen2_5_VL"].ours(f"{VIDEO}b", clip[0], changes={"fps": 4, "max_pixels": 3136})
    [[first, count]] = ours.spans
    assert sorted({time for time, _, _ in ours.positions[first : first + count]}) == [1, 2, 3, 4, 5, 6]
    assert ours.positions[first + count] == [7, 7, 7]


def test_videos_as_people_have_them(qwens, tmp_path):
    """Each frame's brightness tells its number."""
    frames = np.repeat(np.arange(0, 240, 8, dtype=np.uint8), 64 * 96 * 3).reshape(30, 64, 96, 3)
    frames[:, :8, :8] = 255

    def seen(path):
        rows = qwens["Qwen3VL"].ours(VIDEO, path).rows[0]
        levels = (rows.reshape(*rows.shape[:3], 3, 2, 16, 16) + 1) * 127.5
        corner = np.unravel_index(levels[0].mean(axis=(2, 3, 4, 5)).argmax(), rows.shape[1:3])
        return np.rint(levels[:, 1, 1].mean(axis=(1, 3, 4)) / 8).flatten().tolist(), rows.shape[1:3], corner

    mp4 = write_video(tmp_path / "a.mp4", frames, 10, "-pix_fmt", "yuv420p", "-crf", 5)
    whole = ([0, 6, 12, 17, 23, 29], (4, 6), (0, 0))
    assert seen(mp4) == whole
    assert seen(write_video(tmp_path / "a.webm", frames, 10, "-c:v", "libvpx", "-crf", 4, "-live", 1)) == whole
    # A phone held upright stores its frames on their side, with a matrix that turns them.
    identity, turn = (np.array(m, ">i4").tobytes() for m in ([65536, 0, 0, 0, 65536], [0, 65536, 0, -65536, 0]))
    head, tail = mp4.read_bytes().split(b"tkhd")
    (tmp_path / "phone.mov").write_bytes(head + b"tkhd" + tail.replace(identity, turn, 1))
    assert seen(tmp_path / "phone.mov") == (whole[0], (6, 4), (0, 3))
    ffmpeg("-ss", 1, "-i", mp4, "-c", "copy", tmp_path / "cut.mp4")
    assert seen(tmp_path / "cut.mp4")[0] == [10, 16, 23, 29]
    assert seen(write_video(tmp_path / "one.mkv", frames[3:4], 10))[0] == [3, 3]


def test_bad_videos_are_refused(qwens, clip, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", tmp_path / "sound.wav")
    write_video(tmp_path / "long.mkv", film(5), "1/1000")
    (tmp_path / "noise").write_bytes(bytes(range(256)) * 9)
    (tmp_path / "list").write_text(f"ffconcat version 1.0\nfile {clip[0].name}\n")
    whole = clip[0].read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) * 6 // 10])
    causes = {
        "cut": "cut short",
        "sound.wav": "holds no video",
        "long.mkv": "the limits are",
        "noise": "cannot be decoded",
    }
    for name, cause in (causes | {"list": "not in a container that Quire reads"}).items():
        with pytest.raises(ProbeError, match=cause):
            qwens["Qwen3VL"].ours(VIDEO, tmp_path / name)


def gemma_ids(processor, suffix):
    return {
        f"{name}_token_{suffix}": getattr(processor.tokenizer, f"{name}_token_id") for name in ["boi", "eoi", "image"]
    }


def test_gemma3(pair_of):
    theirs = processors.gemma3_processor()
    pair = pair_of(theirs, "Gemma3", vision_config={"patch_size": 14}, **gemma_ids(theirs, "index"))
    text = "user\n<start_of_image><start_of_image>a"
    ours, theirs = pair.both(text, [picture(1000, 427), picture(9, 30)], "<image_soft_token>")
    np.testing.assert_array_equal(np.concatenate(ours.rows), patches(theirs["pixel_values"], 14))


@pytest.mark.parametrize("changes", [{}, {"max_soft_tokens": 70}])
def test_gemma4(pair_of, changes):
    theirs = processors.gemma4_processor("Gemma4")
    pair = pair_of(theirs, "Gemma4", **gemma_ids(theirs, "id"))
    images = [picture(640, 427), picture(900, 2), picture(3, 290)]
    ours, theirs = pair.both("<|image|>a<|image|><|image|>", images, "<|image|>", **changes)
    for rows, padded, places in zip(ours.rows, theirs["pixel_values"], theirs["image_position_ids"], strict=True):
        x, y = places[places[:, 0] >= 0].numpy().T
        assert rows.shape[:3] == (1, y.max() + 1, x.max() + 1)
        np.testing.assert_array_equal(rows[0, y, x], padded[: len(x)])


def test_gemma4_unified(pair_of):
    """Its only processor resizes with torchvision, so the image has a size that needs none."""
    theirs = processors.gemma4_processor("Gemma4Unified")
    pair = pair_of(theirs, "Gemma4Unified", **gemma_ids(theirs, "id"))
    ours, theirs = pair.both("<|image|>a", [picture(480, 336)], "<|image|>", max_soft_tokens=70)
    x, y = theirs["image_position_ids"][0].numpy().T
    np.testing.assert_allclose(ours.rows[0][0, y, x], theirs["pixel_values"][0], atol=1e-7)


def check_frames(pair, text, clip, bound, **changes):
    path, frames = clip
    ours = pair.ours(text, path, changes=changes)
    metadata = [{"total_num_frames": len(frames), "fps": 12, "duration": len(frames) / 12}]
    options = {"do_sample_frames": True, "add_special_tokens": False, "return_tensors": "pt"}
    videos = [[frames]] if "<video>" in text else [frames]  # SmolVLM's has a list for each text.
    theirs = pair.theirs(text=[text], videos=videos, video_metadata=metadata, **options, **changes)
    assert ours.ids == theirs["input_ids"][0].tolist()
    return lambda rows: np.testing.assert_allclose(ours.rows[0], rows(theirs, ours.rows[0].shape), rtol=0, atol=bound)


@pytest.mark.parametrize("stem", ["Gemma4", "Gemma4Unified"])
def test_gemma4_video(pair_of, clip, stem):
    theirs = processors.gemma4_processor(stem)
    pair = pair_of(theirs, stem, **gemma_ids(theirs, "id"))

    def rows(inputs, shape):
        x, y = inputs["video_position_ids"][0, 0, : shape[1] * shape[2]].numpy().T
        placed = np.zeros(shape, np.float32)
        placed[:, y, x] = inputs["pixel_values_videos"][0, :, : len(x)]
        return placed

    check_frames(pair, "a<|video|>b", clip, 2.01 / 255, num_frames=5)(rows)


@pytest.mark.parametrize(
    ("changes", "count"), [({}, "three"), ({"fps": 7}, "twenty-one"), ({"fps": 0.4, "num_frames": 2}, "one")]
)
def test_smolvlm_video(smolvlm, pair_of, clip, monkeypatch, changes, count):
    """transformers asks the package num2words for the count's name."""
    monkeypatch.setattr(transformers.models.smolvlm.processing_smolvlm, "num2words", lambda _: count)
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}
    sizes["resample"] = 3  # For Lanczos, the published filter, this torchvision would use bicubic.
    videos = transformers.SmolVLMVideoProcessor(video_sampling={"fps": 1, "max_frames": 64}, **sizes)
    theirs = transformers.SmolVLMProcessor(
        smolvlm.theirs.image_processor, smolvlm.theirs.tokenizer, videos, image_seq_len=4
    )
    pair = pair_of(theirs, "SmolVLM", vision_config={"patch_size": 16})
    check_frames(pair, "a<video>b", clip, 2 * 2.01 / 255, **changes)(
        lambda inputs, _: patches(inputs["pixel_values"][0], 16)
    )


def test_pixtral(pair_of):
    pair = pair_of(processors.pixtral_processor(), "Mistral3", vision_config={"patch_size": 14})
    ours, theirs = pair.both("[IMG]a[IMG]", [picture(1700, 227), picture(9, 30)], "[IMG]")
    for rows, padded, (height, width) in zip(ours.rows, theirs["pixel_values"], theirs["image_sizes"], strict=True):
        np.testing.assert_array_equal(rows, patches(padded[None, :, :height, :width], 14))
