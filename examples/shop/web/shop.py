#!/usr/bin/env python3
"""A Django site in one file: the admin, and a page that queues an order for the worker."""

import os
import sys

import redis
from django.conf import settings
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

CONTRIB = "django.contrib."
settings.configure(
    SECRET_KEY=os.environ["SECRET_KEY"],
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    STATIC_URL="/static/",
    USE_TZ=True,
    INSTALLED_APPS=[CONTRIB + name for name in ["admin", "auth", "contenttypes", "sessions", "messages"]],
    MIDDLEWARE=[
        CONTRIB + "sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        CONTRIB + "auth.middleware.AuthenticationMiddleware",
        CONTRIB + "messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[{
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": [
            "django.template.context_processors.request",
            CONTRIB + "auth.context_processors.auth",
            CONTRIB + "messages.context_processors.messages",
        ]},
    }],
    DATABASES={"default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "shop-db.internal",
        "NAME": "shop",
        "USER": "postgres",
        "PASSWORD": os.environ["POSTGRES_PASSWORD"],
    }},
)
application = get_wsgi_application()

from django.contrib import admin  # these two need the settings
from django.contrib.auth.models import User


def home(request):
    with redis.Redis("shop-cache.internal") as queue:
        queue.rpush("orders", request.path)
    return HttpResponse(f"The shop has {User.objects.count()} users.\n")


def metrics(request):
    return HttpResponse("shop_open 1\n", content_type="text/plain")


urlpatterns = [path("", home), path("metrics", metrics), path("admin/", admin.site.urls)]

if __name__ == "__main__":
    execute_from_command_line(sys.argv)
