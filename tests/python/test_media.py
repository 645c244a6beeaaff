"""Images and video in `LLM`."""

import io

import numpy as np
import pytest
from PIL import Image
from support.hearing_models import audio_part, sound, write_hearing_model
from support.pictures import about, data_url, encoded, exif, film, picture, write_video

PROMPT = "<|vision_start|><|image_pad|><|vision_end|>What is this?"
PICTURE = picture()


@pytest.fixture(scope="module")
def seer(quire, seeing_model):
    with quire.LLM(seeing_model, device="cpu", threads=1, limit_mm_per_prompt={"image": 2}) as model:
        yield model


@pytest.fixture
def short(quire):
    return quire.SamplingParams(temperature=0, max_tokens=3, logprobs=0)


def test_every_form_of_an_image_gives_the_same_bits(seer, short, tmp_path):
    file = encoded(PICTURE)
    (tmp_path / "a.png").write_bytes(file)
    turned = Image.open(io.BytesIO(encoded(PICTURE.transpose(Image.ROTATE_90), exif=exif(6))))
    forms = [PICTURE, [PICTURE], turned, PICTURE.convert("CMYK"), np.asarray(PICTURE), file, data_url(file)]
    forms += [tmp_path / "a.png", str(tmp_path / "a.png"), picture(seed=1)]
    results = seer.generate([{"prompt": PROMPT, "multi_modal_data": {"image": form}} for form in forms], short)
    *same, other = [result.outputs[0].cumulative_logprob for result in results]
    assert len(set(same)) == 1 and other not in same


@pytest.mark.long
def test_an_image_may_be_larger_than_a_servers_body(seer, short):
    files = [encoded(PICTURE) + bytes(padding) for padding in [0, 25 << 20]]
    first, second = seer.chat([[about(file)] for file in files], short)
    assert first.prompt_token_ids == second.prompt_token_ids


def test_a_chat_takes_a_pillow_image_and_the_processors_settings(seer, short):
    message = about(PICTURE)
    held = message | {"content": [{"type": "image_pil", "image_pil": PICTURE}, message["content"][1]]}
    first, second = seer.chat([[message], [held]], short)
    assert first.outputs[0].cumulative_logprob == second.outputs[0].cumulative_logprob
    [smaller] = seer.chat([held], short, mm_processor_kwargs={"max_pixels": 256})
    assert len(smaller.prompt_token_ids) == len(first.prompt_token_ids) - 46


def test_a_video_is_a_file(seer, short, tmp_path):
    frames, prompt = film(4), PROMPT.replace("image", "video")
    [result] = seer.generate(
        {"prompt": prompt, "multi_modal_data": {"video": write_video(tmp_path / "a.mkv", frames, 2)}}, short
    )
    assert "<1.2 seconds>" in seer.get_tokenizer().decode(result.prompt_token_ids)
    with pytest.raises(TypeError, match="a path, a URL or a file's bytes"):
        seer.generate({"prompt": prompt, "multi_modal_data": {"video": frames}})


def test_media_must_match_the_placeholders(seer):
    for prompt, cause in [({"prompt": "Hi"}, "once for each"), ({"prompt_token_ids": [1]}, "needs a prompt of text")]:
        with pytest.raises(ValueError, match=cause):
            seer.generate(prompt | {"multi_modal_data": {"image": PICTURE}})


def test_every_form_of_a_sound_gives_the_same_bits(quire, short, tmp_path):
    hearer = write_hearing_model("Gemma4", tmp_path)
    path, samples = sound(tmp_path, 0.5)
    forms = [path, path.read_bytes(), (samples, 16000), [(np.stack([samples, samples]), 16000)], (samples[::-1], 16000)]
    with quire.LLM(hearer.folder, device="cpu", threads=1) as model:
        prompts = [{"prompt": "user:<|audio|>", "multi_modal_data": {"audio": form}} for form in forms]
        results = model.chat([{"role": "user", "content": [audio_part(path)]}], short) + model.generate(prompts, short)
        with pytest.raises(TypeError, match="samples with their rate"):
            model.generate({"prompt": "<|audio|>", "multi_modal_data": {"audio": samples}})
    *same, other = [result.outputs[0].cumulative_logprob for result in results]
    assert len(set(same)) == 1 and other not in same
