"""A GGUF model takes images with the tower in its mmproj file."""

import functools
import re

import pytest
from support import oracle
from support.gguf_projectors import KINDS, write_projector, write_text_model
from support.hearing_models import write_hearing_model
from support.llama_cpp import Converter
from support.media_models import IMAGE, media_model, media_prompt
from support.multimodal_models import MULTIMODAL
from support.random_models import PUBLISHED, save_model

FLAGS = ("--device", "cpu", "--dtype", "float32")


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    @functools.cache
    def make(stem):
        model = media_model(stem, **PUBLISHED.get(MULTIMODAL[stem][0], {}))
        prompt = media_prompt(stem, model)
        source = (stem, model.config, save_model(model, tmp_path_factory.mktemp(stem)))
        return source, prompt, prompt.transformers_logits(model)

    return make


def check(prompt, expected, *arguments):
    logits = prompt.quire_logits(*arguments, *FLAGS)
    assert oracle.worst_logprob_error(expected, logits) <= oracle.RANDOM_MODEL_TOLERANCE


@pytest.mark.parametrize("stem", KINDS)
def test_the_file_beside_the_model_gives_transformers_logits(subject, stem, tmp_path):
    source, prompt, expected = subject(stem)
    write_projector(*source, tmp_path / "mmproj-F32.gguf")
    check(prompt, expected, write_text_model(*source, tmp_path / "model.gguf"))


def test_pixtral_beside_a_text_model_of_mistrals_later_architecture(subject, tmp_path):
    source, prompt, expected = subject("Mistral3")
    write_projector(*source, tmp_path / "mmproj.gguf")
    check(prompt, expected, write_text_model(*source, tmp_path / "model.gguf", stored_as="mistral3"))


def test_an_early_file_with_the_mlps_names_swapped(subject, tmp_path):
    source, prompt, expected = subject("Idefics3")
    swap = functools.partial(re.sub, "_(up|down)", lambda found: "_down" if found[1] == "up" else "_up")
    write_projector(*source, tmp_path / "mmproj.gguf", respell=swap)
    check(prompt, expected, write_text_model(*source, tmp_path / "model.gguf"))


def test_among_several_models_a_file_needs_the_models_name_or_the_flag(subject, tmp_path):
    source, prompt, expected = subject("Idefics3")
    projector = write_projector(*source, tmp_path / "mmproj.gguf", {"general.name": "Seer"})
    seer = write_text_model(*source, tmp_path / "seer.gguf", {"general.name": "Seer"})
    other = write_text_model(*source, tmp_path / "other.gguf", {"general.name": "Other"})
    check(prompt, expected, seer)
    assert b"takes no image" in prompt.run_probe(seer, "--no-mmproj").stderr
    assert b"give it as --mmproj" in prompt.run_probe(other).stderr
    check(prompt, expected, other, "--mmproj", projector)


def test_another_familys_file_is_passed_over_unless_it_is_named(subject, tmp_path):
    projector = write_projector(*subject("Gemma3")[0], tmp_path / "mmproj.gguf")
    model = write_text_model(*subject("Idefics3")[0], tmp_path / "model.gguf")
    assert oracle.run_probe(model, [1, 2]).returncode == 0
    named = oracle.run_probe(model, [1, 2], "--mmproj", projector)
    assert named.returncode != 0 and b"gemma3 projector of another model" in named.stderr


@pytest.mark.long
def test_gemma_4_unified_as_llama_cpps_converter_writes_it(tmp_path):
    hearer = write_hearing_model("Gemma4Unified", tmp_path, **PUBLISHED.get("Gemma4ForCausalLM", {}))
    hearer.model.config.image_token_id = IMAGE
    prompt = media_prompt("Gemma4Unified", hearer.model)
    (tmp_path / "gguf").mkdir()
    with Converter() as convert:
        convert(tmp_path, tmp_path / "gguf" / "mmproj-model.gguf", "--mmproj")
        check(prompt, prompt.transformers_logits(hearer.model), convert(tmp_path, tmp_path / "gguf" / "model.gguf"))
