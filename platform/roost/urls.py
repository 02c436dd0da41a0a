from django.urls import include, path

urlpatterns = [path("", include("endpoints.api.urls"))]
handler404 = "endpoints.api.base.no_such_route"
