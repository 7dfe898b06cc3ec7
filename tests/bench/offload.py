"""One text through a model of MiniLM's sizes: on the host, as a program, and offloaded."""

import tempfile

import remul

from . import pytorch
from .figures import Figure, median_seconds
from .models import MINILM, VOCABULARY
from .programs import daemon
from .text import FIRST, LAST, WORDS


def one_text():
    import tokenizers
    import transformers

    from remul.models import load
    from remul.torch import offload

    torch = pytorch.load()
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=MINILM.width,
        num_hidden_layers=MINILM.layers,
        num_attention_heads=MINILM.heads,
        intermediate_size=4 * MINILM.width,
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    words = range(100, 100 + MINILM.tokens - 2)
    text, ids = " ".join(WORDS[word] for word in words), torch.tensor([[FIRST, *words, LAST]])

    def forward():
        return model(ids).last_hidden_state.mean(dim=1).numpy()

    def timed(call):
        median_seconds(call, warm_ups=10, runs=1)
        daemon.wait_for_tuning()
        seconds, result = median_seconds(call, warm_ups=5, runs=31)
        MINILM.check(result, expected)
        return Figure(seconds * 1e6)

    def on_half_the_cores():
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads // 2, 1))
        figure = timed(forward)
        torch.set_num_threads(threads)
        return figure

    expected = forward()
    with tempfile.TemporaryDirectory() as folder, remul.connect(daemon.address()) as client:
        model.save_pretrained(folder)
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        tokenizers.BertWordPieceTokenizer(vocabulary).save(f"{folder}/tokenizer.json")
        encoder = load(client, folder, name="offload")
        host = min(timed(forward), on_half_the_cores(), key=lambda figure: figure.value)
        figures = {"host": host, "program": timed(lambda: encoder.encode([text]))}
        client.delete("offload")
        offload(model, client)
        return figures | {"half": on_half_the_cores(), "offload": timed(forward)}
