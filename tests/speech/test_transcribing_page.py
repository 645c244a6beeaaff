"""The page of a model that transcribes or hears, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.hearing_models import sound, write_hearing_model
from support.server import Server
from support.speech import SENTENCES, WHISPER, speak

DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(bytes)], "<b>notes.txt"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
# Stands for the time that a user speaks, by the recorder's own count of what it has heard.
AWAIT_SOUND = """() => {
  const start = MediaRecorder.prototype.start;
  MediaRecorder.prototype.start = function () {
    start.call(this);
    const context = new AudioContext();
    context.createMediaStreamSource(this.stream).connect(context.destination);
    window.heard = () => context.currentTime;
  };
}"""


@pytest.mark.long
def test_audio_is_chosen_dropped_and_recorded(tmp_path):
    speech = speak(tmp_path / "garden.wav", SENTENCES[1])
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with Server(WHISPER, "--threads", 1) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=microphone).new_page()
        expect.set_options(timeout=120_000)
        page.set_default_timeout(120_000)
        errors = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(server.url)
        replies = page.get_by_role("article")

        page.get_by_label("Audio file").set_input_files(speech)
        expect(replies.last.locator(".facts")).to_contain_text("en · 0:0")
        expect(replies.last).to_contain_text("small garden")

        page.evaluate(DROP, list(b"not audio"))
        expect(page.get_by_role("alert")).to_contain_text("cannot be decoded")
        expect(page.locator(".said").last).to_have_text("<b>notes.txt")

        page.evaluate(AWAIT_SOUND)
        page.get_by_role("button", name="Record").click()
        page.wait_for_function("() => window.heard?.() > 1")
        page.get_by_role("button", name="Finish").click()
        expect(replies.nth(2).locator(".facts")).to_contain_text(" · ")
        assert errors == []


def test_a_chat_takes_a_file_and_a_recording(tmp_path):
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    model = write_hearing_model("Voxtral", tmp_path).folder
    with Server(model, "--threads", 1, "--max-model-len", 256) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=microphone).new_page()
        page.goto(server.url)
        attached = page.get_by_role("list", name="Attachments").get_by_role("listitem")
        page.locator("#picker").set_input_files(sound(tmp_path, 0.5)[0])
        page.evaluate(AWAIT_SOUND)
        page.get_by_role("button", name="Record").click()
        page.wait_for_function("() => window.heard?.() > 0.5")
        page.get_by_role("button", name="Stop recording").click()
        expect(attached).to_have_count(2, timeout=30_000)
        with page.expect_response("**/chat/completions") as sent:
            page.locator("#draft").press("Enter")
        assert sent.value.ok
        assert [part["type"] for part in sent.value.request.post_data_json["messages"][0]["content"]][:2] == [
            "audio_url"
        ] * 2
