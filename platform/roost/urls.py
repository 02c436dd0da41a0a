from django.urls import include, path

urlpatterns = [path("", include("endpoints.api.urls")), path("", include("endpoints.console.urls"))]
handler404 = "endpoints.api.base.no_such_route"
