window.HOST = "none";
