"""Embeds documents, reranks the nearest and answers from the best, with LangChain."""

import json
import sys

import httpx
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

url, chat, embedder, reranker = sys.argv[1:]
DOCUMENTS = [
    "The lighthouse at Skarv was built in 1874.",
    "The ferry to Skarv leaves at nine every morning.",
    "The bridge at Holm was built in 1952.",
    "Sourdough bread needs flour, water and salt.",
]
QUESTION = "In what year was the lighthouse at Skarv built?"

client = {"base_url": url + "/v1", "api_key": "none"}
embeddings = OpenAIEmbeddings(model=embedder, check_embedding_ctx_length=False, **client)
retriever = InMemoryVectorStore.from_texts(DOCUMENTS, embeddings).as_retriever(search_kwargs={"k": 3})


def best_of(documents):
    texts = [document.page_content for document in documents]
    ranking = httpx.post(
        url + "/v1/rerank", json={"model": reranker, "query": QUESTION, "documents": texts}, timeout=300
    )
    return texts[ranking.raise_for_status().json()["results"][0]["index"]]


found = (retriever | best_of).invoke(QUESTION)
prompt = ChatPromptTemplate([("user", "{context}\n\n{question}")])
chain = prompt | ChatOpenAI(model=chat, temperature=0, max_tokens=30, **client) | StrOutputParser()
print(json.dumps([found, chain.invoke({"context": found, "question": QUESTION})]))
