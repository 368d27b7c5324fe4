"""The root of the routes: the API's, and then the browser's."""

from django.urls import include, path

urlpatterns = [path("", include("gateway.urls")), path("", include("admin_ui.urls"))]

handler400 = "admin_ui.views.errors.bad_request"
handler404 = "admin_ui.views.errors.not_found"
handler500 = "admin_ui.views.errors.server_error"
