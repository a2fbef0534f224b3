"""A case's timings across jobs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from kernelyard.report import MEDIA_TYPES
from kernelyard.report.history import render_history
from kernelyard.schema import History
from kernelyard_service.access.http import NO_SNIFFING, TheService
from kernelyard_service.storage.history import Selection

router = APIRouter(tags=["history"])


class Question(Selection):
    format: Literal["json", "text", "md", "svg"] = "json"


@router.get("/history", response_model=History)
def history(service: TheService, question: Annotated[Question, Query()]) -> Response:
    """One case's newest timings, and the steps in them. Unlike figures and branches are kept apart."""
    text = render_history(service.histories.find(question), question.format)
    return Response(text, media_type=MEDIA_TYPES[question.format], headers=NO_SNIFFING)
