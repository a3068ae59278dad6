"""A GCS that can leave calls unanswered, and notes the deadline that each came with."""

import threading

import grpc

from tests.support.fake_gcs import FakeGcs


class SlowGcs(FakeGcs):
    def __init__(self, **options):
        super().__init__(**options)
        self.unanswered = set()  # names of methods
        self.deadlines_s = {}

    def service(self, call):
        if (handler := super().service(call)) is None:
            return None
        name, answer = call.method.rpartition("/")[2], handler.unary_unary

        def handle(request, context):
            self.deadlines_s[name] = context.time_remaining()
            given_up = threading.Event()
            if name in self.unanswered and context.add_callback(given_up.set):
                given_up.wait()
            return answer(request, context)

        return grpc.unary_unary_rpc_method_handler(handle)
