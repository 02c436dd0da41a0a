import json

HUB = {
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "causal": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "seq2seq": "google/flan-t5-small",
}
TEXTS = [
    "Where do birds sleep?",
    "Prices rose by 3% in March.",
    "Many birds spend the night on a sheltered branch, with their feet locked round it.",
    "닭은 해 질 녘에 홰에 오른다 🐔",
    " ".join(f"The ledger has entry number {number}." for number in range(120)),
]
PROMPTS = [
    "Describe a hen house. " + "It stands by the old barn. " * 45,
    "Repeat exactly: 🐔🥚 닭은 홰에 오른다",
    "Translate into German: The hens sleep in the barn, and the fox can't get in.",
]
ASKED = json.dumps({"hub": HUB, "texts": TEXTS, "prompts": PROMPTS})


class Lindorm:
    def __init__(self, roost):
        self._client, self._url = roost.client(), f"{roost.url}/v1/ai/models"
        self._key = {"x-ld-ak": "anyone", "x-ld-sk": roost.token}

    def send(self, path, body=None, headers=(), **options):
        method = "GET" if body is None and not options else "POST"
        headers = self._key | dict(headers)
        return self._client.request(
            method, f"{self._url}/{path}", json=body, headers=headers, **options
        )

    def call(self, *arguments, **options):
        reply = self.send(*arguments, **options).json()
        assert (reply["code"], reply["msg"], reply["success"]) == (0, "SUCCESS", True), reply
        return reply["data"]

    def infer(self, name, given, **params):
        return self.call(f"{name}/infer", {"input": given, "params": params})

    def refusal(self, *arguments, **options):
        reply = self.send(*arguments, **options)
        assert (reply.json()["code"], reply.json()["success"]) == (reply.status_code, False)
        return f"{reply.status_code} {reply.json()['msg']}"
