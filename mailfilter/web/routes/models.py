"""The recent models, and rollback."""

from starlette.responses import Response

from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Role, Routes
from mailfilter.web.jobs import BackgroundJob
lazy from mailfilter.services.model_history import list_models
lazy from mailfilter.services.publishing import read_installed_info

routes = Routes()


@routes.add_route("GET", "/models", Role.OPERATOR)
def show_models(page: PageRequest) -> Response:
    config, job = page.access.config, page.http.app.state.rollback
    return page.render_page(
        "models.html",
        is_rolling_back=job.is_running,  # read first, so that a finished rollback is never shown with the old list
        rollback=job,
        versions=list_models(config),
        model=read_installed_info(config.model_file),
    )


@routes.add_route("POST", "/models/rollback", Role.OPERATOR)
def start_rollback(page: PageRequest) -> Response:
    version_id, job = page.get_value("version", int), page.http.app.state.rollback
    assert isinstance(job, BackgroundJob)
    arguments = page.access.config, version_id, bool(page.get_text("discard_corrections"))
    if not job.start_call("mailfilter.services.model_history:roll_back_model", *arguments):
        return page.redirect_back("/models", Notice("Another rollback is still running.", is_warning=True))
    page.log_change("rollback", f"model {version_id}{', discarding corrections' * arguments[2]}")
    return page.redirect_back("/models", Notice(f"Started the rollback to model {version_id}."))
