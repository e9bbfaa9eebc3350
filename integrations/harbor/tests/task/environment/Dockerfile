FROM localhost/rutter-base
WORKDIR /app
COPY numbers.txt .
