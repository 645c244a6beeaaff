"""Sound in chats and transcriptions, through each protocol and command."""

import json

import numpy as np
import pytest
import torch
from support.hearing_models import audio_part, sound, write_hearing_model
from support.pictures import data_url
from support.random_models import save_model
from support.server import Server, run_quire
from support.speech import ffmpeg, write_wav

CHAT, TRANSCRIBE = "/v1/chat/completions", "/v1/audio/transcriptions"
FLAGS = ["--device", "cpu", "--dtype", "float32", "--threads", 1]
GREEDY = {"max_tokens": 6, "temperature": 0}
QUESTION = {"type": "text", "text": "Who?"}


@pytest.fixture(scope="module")
def voxtral(tmp_path_factory):
    return write_hearing_model("Voxtral", tmp_path_factory.mktemp("voxtral"))


@pytest.fixture(scope="module")
def server(voxtral):
    with Server(voxtral.folder, *FLAGS) as server:
        yield server


def about(*parts):
    return [{"role": "user", "content": [*parts, QUESTION]}]


def greedy_reply(hearer, inputs, count):
    """Its tokens and their logprobs."""
    tokens, logprobs = [], []
    for _ in range(count):
        ids = torch.cat([inputs["input_ids"], torch.tensor([tokens], dtype=torch.long)], 1)
        scores = torch.from_numpy(hearer.logits(inputs | {"input_ids": ids})[-1]).log_softmax(-1)
        tokens.append(int(scores[: 9 + 256].argmax()))
        logprobs.append(float(scores[tokens[-1]]))
    return tokens, logprobs


def post_file(server, path, route=TRANSCRIBE, **fields):
    return server.request("POST", route, files={"file": path.read_bytes()}, data=fields)


def test_a_chat_with_two_sounds_gives_transformers_logprobs(server, voxtral, tmp_path):
    (first, samples), (second, more) = sound(tmp_path, 2.3), sound(tmp_path, 0.4, 1)
    by_url = {"type": "audio_url", "audio_url": {"url": data_url(ffmpeg(second, tmp_path / "b.flac").read_bytes())}}
    messages = about(audio_part(first), by_url)
    reply = server.chat(messages, logprobs=True, return_token_ids=True, ignore_eos=True, **GREEDY)
    inputs = voxtral.inputs(f"<s>[INST]{voxtral.placeholder * 2}Who?[/INST]", samples, more)
    assert reply["prompt_token_ids"] == inputs["input_ids"][0].tolist()
    assert server.post("/tokenize", messages=messages)["count"] == len(reply["prompt_token_ids"])
    tokens, logprobs = greedy_reply(voxtral, inputs, 6)
    assert reply["choices"][0]["token_ids"] == tokens
    np.testing.assert_allclose(
        [each["logprob"] for each in reply["choices"][0]["logprobs"]["content"]], logprobs, atol=0.002
    )

    name = server.get("/v1/models")["data"][0]
    assert name["hears"] and name["transcribes"] and "sees" not in name
    official = server.openai().chat.completions.create(model=name["id"], messages=messages, **GREEDY)
    assert official.choices[0].message.content == reply["choices"][0]["message"]["content"]
    assert server.metric("encoded_media_total") == 2


def test_a_bad_sound_is_refused_by_name(server, tmp_path):
    (tmp_path / "noise").write_bytes(bytes(range(256)) * 9)
    good = audio_part(sound(tmp_path, 0.3)[0])
    assert "audio 2: " in server.refusal(CHAT, messages=about(good, audio_part(tmp_path / "noise")))["message"]
    long = write_wav(tmp_path / "long.wav", np.zeros(2401 * 1000), 1000)
    assert "limit of 2400 seconds" in server.refusal(CHAT, messages=about(audio_part(long)))["message"]
    picture = {"type": "image_url", "image_url": {"url": "data:;base64,"}}
    assert "takes text and audio" in server.refusal(CHAT, messages=about(picture))["message"]


@pytest.mark.parametrize("language", ["", "de"])
def test_voxtral_transcribes_from_mistrals_prompt(server, voxtral, tmp_path, language):
    path, samples = sound(tmp_path, 1.5)
    asked = f"lang:{language}" if language else ""
    tokens, _ = greedy_reply(
        voxtral, voxtral.inputs(f"<s>[INST]{voxtral.placeholder}[/INST]{asked}[TRANSCRIBE]", samples), 6
    )
    reply = post_file(server, path, language=language, max_completion_tokens=6, response_format="verbose_json").json()
    [segment] = reply["segments"]
    assert (segment["tokens"], segment["start"], segment["end"], reply["language"]) == (tokens, 0, 1.5, language)


def test_what_voxtral_cannot_be_asked_is_refused(server, tmp_path):
    path, _ = sound(tmp_path, 0.3)
    for cause, reply in {
        "Voxtral takes none": post_file(server, path, prompt="Quire"),
        "one of the codes ar, de": post_file(server, path, language="ko"),
        "only transcribes": post_file(server, path, "/v1/audio/translations"),
    }.items():
        assert reply.status_code == 400 and cause in reply.text


def test_qwen_names_the_language_and_long_audio_is_cut(tmp_path):
    """The model is made to answer each token with a fixed next one."""
    hearer = write_hearing_model("Qwen3ASR", tmp_path)
    text, head = hearer.model.model.language_model, hearer.model.lm_head.weight.data
    for layer in text.layers:
        layer.self_attn.o_proj.weight.data.zero_()
        layer.mlp.down_proj.weight.data.zero_()
    script = hearer.processor.tokenizer.encode("\nlanguage German<asr_text>Hallo<|im_end|>")
    head[script[1:]] = 10 * text.embed_tokens.weight.data[script[:-1]]
    save_model(hearer.model, tmp_path)
    path, _ = sound(tmp_path, 31)
    with Server(tmp_path, *FLAGS) as server:
        with path.open("rb") as file:
            reply = server.openai().audio.transcriptions.create(
                model=server.name, file=file, response_format="verbose_json"
            )
        assert (reply.text, reply.language, reply.duration) == ("Hallo Hallo", "de", 31)
        assert reply.segments[0].end == reply.segments[1].start

        short, samples = sound(tmp_path, 0.7)
        events = post_file(server, short, language="fr", prompt="<|im_end|>", stream=True).text.split("data: ")
        done = json.loads(events[-2])
        prompt = "<|im_start|>system\n<|im_end_><|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
        ids = hearer.inputs(prompt.format(hearer.placeholder) + "language French<asr_text>", samples)["input_ids"]
        assert (done["text"], done["language"], done["usage"]["input_tokens"]) == ("Hallo", "fr", ids.numel())

        said = server.chat([{"role": "user", "content": [audio_part(short)]}], **GREEDY)
        assert said["choices"][0]["message"]["content"] == "language German<asr_text>Hallo"
        assert "out of the prompt" in server.refusal(CHAT, messages=about(audio_part(short)))["message"]
    assert run_quire("transcribe", tmp_path, short, *FLAGS).stdout == "Hallo\n"


def test_a_batch_and_the_terminal_take_sound(server, voxtral, tmp_path):
    path, _ = sound(tmp_path, 0.6)
    spoken = {"file_url": path.as_uri(), "max_completion_tokens": 6}
    bodies = [
        (CHAT, {"messages": about(audio_part(path)), **GREEDY}),
        *[(TRANSCRIBE, spoken)] * 6,
        (TRANSCRIBE, spoken | {"response_format": "srt"}),
        (TRANSCRIBE, {"file_url": (tmp_path.parent / "elsewhere.wav").as_uri()}),
    ]
    lines = [{"custom_id": str(i), "method": "POST", "url": url, "body": body} for i, (url, body) in enumerate(bodies)]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out", "--allowed-local-media-path", tmp_path]
    assert run_quire("run-batch", voxtral.folder, *FLAGS, *files).returncode == 0
    chat, *transcripts, subtitles, outside = map(json.loads, (tmp_path / "out").read_text().rstrip().split("\n"))
    expected = server.chat(about(audio_part(path)), **GREEDY)["choices"][0]["message"]["content"]
    assert chat["response"]["body"]["choices"][0]["message"]["content"] == expected
    text = post_file(server, path, max_completion_tokens=6).json()["text"]
    assert [each["response"]["body"]["text"] for each in transcripts] == [text] * 6
    assert "response_format" in subtitles["error"]["message"]
    assert "--allowed-local-media-path" in outside["error"]["message"]

    typed = f"/audio {path}\nWho?\n/clear\nWho?\n"
    replies = run_quire("chat", voxtral.folder, *FLAGS, "--temperature", 0, "--max-tokens", 6, input=typed)
    assert replies.returncode == 0 and replies.stdout != replies.stdout[: len(replies.stdout) // 2] * 2
