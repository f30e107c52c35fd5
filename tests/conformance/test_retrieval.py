"""OpenAI's, Cohere's and LangChain's clients embed, rerank and answer through one server."""

from collections.abc import Iterator
from pathlib import Path

import cohere
import numpy as np
import openai
import pytest
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import SecretStr

from bench.server import Server, serving
from harness import MINILM, RERANKER, SMOLLM2, HubModel, Program, sentence_model

NOTES = {
    "ferry.txt": "The ferry to Orsay leaves at seven in the morning.",
    "bus.txt": "The bus to the harbour stops outside the library.",
    "island.txt": "Orsay is a small island with one village and a lighthouse.",
    "bread.txt": "A sourdough loaf needs a long, cool rise.",
    "chess.txt": "A knight moves two squares one way and one square the other.",
}
QUESTION = "When does the ferry to Orsay leave?"
KEY = SecretStr("unused")


@pytest.fixture(scope="module")
def server(kerf: Program, hub_model: HubModel) -> Iterator[Server]:
    others = sentence_model(MINILM), sentence_model(RERANKER)
    flags = "--name", "chat", "--name", "embedder", "--name", "reranker", "--context", 512, "--threads", 1
    with serving(kerf.path, hub_model(SMOLLM2), *others, *flags, store=kerf.cache) as running:
        yield running


def test_openais_client(server: Server, kerf: Program) -> None:
    """It asks for base64 unless it is told otherwise."""
    create, texts = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused").embeddings.create, [*NOTES.values()]
    packed = create(model="embedder", input=texts)
    vectors = np.array([item.embedding for item in packed.data], np.float32)
    wanted = kerf.json("tokenize", sentence_model(MINILM), stdin=texts[1])["tokens"]
    alone = create(model="embedder", input=wanted, encoding_format="float")
    assert np.array(alone.data[0].embedding, np.float32).tobytes() == vectors[1].tobytes()
    assert alone.usage.prompt_tokens == len(wanted)
    short = create(model="embedder", input=texts[0], dimensions=64).data[0].embedding
    assert short == pytest.approx(vectors[0, :64] / np.linalg.norm(vectors[0, :64]), abs=1e-6)
    with pytest.raises(openai.BadRequestError, match="the context holds"):
        create(model="embedder", input="word " * 600)
    with pytest.raises(openai.BadRequestError, match="cannot embed"):
        create(model="chat", input="word")


def test_coheres_first_client(server: Server) -> None:
    client = cohere.Client("unused", base_url=server.url)
    reply = client.rerank(model="reranker", query=QUESTION, documents=[*NOTES.values()], top_n=2, return_documents=True)
    best, second = reply.results
    assert best.document
    assert best.document.text == NOTES["ferry.txt"]
    assert 1 > best.relevance_score > 0.9 > second.relevance_score > 0


def test_langchain_indexes_retrieves_reranks_and_answers(server: Server, tmp_path: Path) -> None:
    for name, text in NOTES.items():
        (tmp_path / name).write_text(text)
    url = f"{server.url}/v1"
    store = InMemoryVectorStore(
        OpenAIEmbeddings(model="embedder", base_url=url, api_key=KEY, check_embedding_ctx_length=False)
    )
    store.add_documents([Document(file.read_text(), metadata={"source": file.name}) for file in tmp_path.iterdir()])
    found = store.as_retriever(search_kwargs={"k": 3}).invoke(QUESTION)
    assert {note.metadata["source"] for note in found} == {"ferry.txt", "bus.txt", "island.txt"}

    texts = [note.page_content for note in reversed(found)]
    ranking = cohere.ClientV2("unused", base_url=server.url).rerank(model="reranker", query=QUESTION, documents=texts)
    best = texts[ranking.results[0].index]
    assert best == NOTES["ferry.txt"]

    chat = ChatOpenAI(model="chat", base_url=url, api_key=KEY, temperature=0, max_completion_tokens=16)
    assert any(word in chat.invoke(f"{best}\n\n{QUESTION}").text for word in ("seven", "7"))
