"""`quire chat`, through a pipe and at a terminal."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import termios

from support.paths import CHAT_MODEL, QUIRE
from support.scripted_model import write_scripted_model
from support.server import TIMEOUT, run_quire, wait_until

GREEDY = ["--device", "cpu", "--temperature", 0]


def test_a_piped_conversation_gets_the_servers_replies(chat_server):
    questions = ["My name is Ada.", "What is my name?"]
    messages, replies = [{"role": "system", "content": "Be brief."}], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages.append(chat_server.chat(messages, temperature=0, max_tokens=12)["choices"][0]["message"])
        replies.append(messages[-1]["content"])
    lines = f"\ufeff{questions[0]}\r\n\r\n{questions[1]}\r\n/clear\r\n{questions[0]}\r\n/exit\r\nunread"
    done = run_quire("chat", CHAT_MODEL, *GREEDY, "--max-tokens", 12, "--system-prompt", "Be brief.", input=lines)
    assert done.returncode == 0 and "Ada" in replies[1]
    assert done.stdout == "".join(f"{reply}\n" for reply in [*replies, replies[0]])


def test_reasoning_goes_to_standard_error(tmp_path):
    done = run_quire("chat", write_scripted_model(tmp_path, always="thought"), *GREEDY, input="Hi\n")
    assert done.stdout == "It is 4.\n" and "Let me see." in done.stderr and "kernel: " not in done.stderr


def test_a_reply_cannot_command_the_terminal(tmp_path):
    done = run_quire("chat", write_scripted_model(tmp_path, always="control"), *GREEDY, input="Hi\n")
    assert done.stdout == "\\x1b[2Jclean\n"


def test_a_piped_turn_that_fails_ends_the_chat(scripted_model):
    done = run_quire("chat", scripted_model, *GREEDY, "--max-model-len", 64, input="x" * 100 + "\nHi\n")
    assert (done.returncode, done.stdout) == (1, "") and "maximum context length is 64" in done.stderr


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.unread = b""

    def type(self, keys):
        # The prompt is shown before the editor takes the terminal, which would edit and echo earlier keys itself.
        wait_until(lambda: not termios.tcgetattr(self.descriptor)[3] & termios.ICANON, "the line editor")
        os.write(self.descriptor, keys.encode())

    def expect(self, text):
        """What was shown before `text`."""
        while text.encode() not in self.unread:
            assert select.select([self.descriptor], [], [], TIMEOUT)[0], self.unread
            self.unread += os.read(self.descriptor, 4096)
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode()


@contextlib.contextmanager
def chat_at_terminal(*arguments):
    ours, theirs = pty.openpty()
    command = [QUIRE, "chat", *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    # libedit passes a signal on to its whole process group.
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
        os.close(theirs)
        try:
            yield process, Terminal(ours)
        finally:
            process.kill()
            os.close(ours)


def test_at_a_terminal_lines_can_be_edited_and_a_reply_stopped():
    with chat_at_terminal(CHAT_MODEL, *GREEDY, "--max-model-len", 2048) as (process, terminal):
        terminal.expect("\n> ")
        terminal.type("Write a very long story.\n")
        terminal.expect("story.\r\n")
        terminal.expect(" ")
        process.send_signal(signal.SIGINT)
        assert len(terminal.expect("\n> ").split()) < 100
        terminal.type("/clear\n")
        terminal.expect("\n> ")
        terminal.type("hat is the capital of Francé\x7fe?\x01W\n")  # Backspace, and Ctrl-A for the line's start.
        assert "Paris" in terminal.expect("\n> ")
        terminal.type("\x04")
        assert process.wait(TIMEOUT) == 0


def test_at_a_terminal_a_turn_that_fails_is_forgotten(tmp_path):
    with chat_at_terminal(write_scripted_model(tmp_path, always="count"), *GREEDY, "--max-model-len", 64) as (
        _,
        terminal,
    ):
        terminal.expect("\n> ")
        terminal.type("x" * 70 + "\n")
        assert "maximum context length" in terminal.expect("\n> ")
        terminal.type("Hi\n")
        assert "one two three" in terminal.expect("\n> ")


def test_it_talks_to_a_server_as_to_its_own_model(scripted_model, scripted_server):
    flags, lines = ["--temperature", 0, "--max-tokens", 6], "Hi\nMore\n"
    own = run_quire("chat", scripted_model, "--device", "cpu", *flags, input=lines)
    environment = os.environ | {"no_proxy": "*"}
    for url in [scripted_server.url + "/v1/", scripted_server.url.removeprefix("http://")]:
        done = run_quire("chat", "--url", url, *flags, input=lines, env=environment)
        assert (done.returncode, done.stdout) == (0, own.stdout) and "cut off after 6 tokens" in done.stderr
    done = run_quire("chat", "other", "--url", scripted_server.url, input=lines, env=environment)
    assert done.returncode == 1 and "`other` does not exist" in done.stderr


def test_pasted_or_quoted_lines_are_one_turn(scripted_model, scripted_server):
    expected = scripted_server.chat("a\n\nb\nc", temperature=0, max_tokens=20)["choices"][0]["message"]["content"]
    with chat_at_terminal(scripted_model, *GREEDY, "--max-tokens", 20) as (_, terminal):
        terminal.expect("\n> ")
        terminal.type("/help\n")
        assert "/clear" in terminal.expect("\n> ")
        terminal.type("a\n\nb\nc\n")
        assert expected in terminal.expect("\n> ")
        terminal.type("/clear\n")
        terminal.expect("\n> ")
        for line in ['"""a', "", "b"]:
            terminal.type(line + "\n")
            terminal.expect("\n. ")
        terminal.type('c"""\n')
        assert expected in terminal.expect("\n> ")
