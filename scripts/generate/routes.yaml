# The REST API. openapi.py adds the version, Scale's field, and the schemas of a job.
openapi: 3.0.3
info:
  title: Paceline job API
  description: >-
    Submits and manages TrainingJobs. A caller presents a Kubernetes token, and may do only what its
    own RBAC allows. Bodies are JSON or YAML, of at most 256 KiB. Answers are JSON, or YAML with
    `Accept: application/yaml`.
security:
  - kubernetesToken: []

paths:
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: Get this document
      security: []
      responses:
        "200":
          description: This document.
          content: {application/json: {schema: {type: object}}}

  /v1/jobs:
    get:
      operationId: listAllJobs
      summary: List the jobs of all namespaces
      description: Needs `list` on `trainingjobs` in the whole cluster.
      parameters: &paging
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/continue"
      responses:
        "200": {$ref: "#/components/responses/JobList"}
        <<: &errors
          "400": {$ref: "#/components/responses/BadRequest"}
          "401": {$ref: "#/components/responses/Unauthorized"}
          "403": {$ref: "#/components/responses/Forbidden"}
          "404": {$ref: "#/components/responses/NotFound"}
          "503": {$ref: "#/components/responses/Unavailable"}

  /v1/namespaces/{namespace}/jobs:
    parameters:
      - $ref: "#/components/parameters/namespace"
    get:
      operationId: listJobs
      summary: List the jobs of a namespace
      description: Needs `list` on `trainingjobs`.
      parameters: *paging
      responses:
        "200": {$ref: "#/components/responses/JobList"}
        <<: *errors
    post:
      operationId: submitJob
      summary: Submit a job
      description: >-
        Needs `create` on `trainingjobs`. The body is a job file with no other object in it. Rules
        that span its fields are checked too, though the schema does not show them.
      requestBody:
        required: true
        content:
          application/json: &new-job {schema: {$ref: "#/components/schemas/NewJob"}}
          application/yaml: *new-job
      responses:
        "201": {$ref: "#/components/responses/Job"}
        <<: &write-errors
          <<: *errors
          "409": {$ref: "#/components/responses/Conflict"}
          "413": {$ref: "#/components/responses/TooLarge"}

  /v1/namespaces/{namespace}/jobs/{name}:
    parameters: &one-job
      - $ref: "#/components/parameters/namespace"
      - $ref: "#/components/parameters/name"
    get:
      operationId: getJob
      summary: Get a job
      description: Needs `get` on `trainingjobs`.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        <<: *errors
    delete:
      operationId: deleteJob
      summary: Delete a job and its pods. Its claim stays, unless `storage.retain` is false
      description: Needs `delete` on `trainingjobs`.
      responses:
        "200":
          description: The job is deleted.
          content:
            application/json: &deleted {schema: {$ref: "#/components/schemas/Deleted"}}
            application/yaml: *deleted
        <<: *errors

  /v1/namespaces/{namespace}/jobs/{name}/scale:
    parameters: *one-job
    post:
      operationId: scaleJob
      summary: Change the number of workers
      description: Needs `patch` on `trainingjobs/scale`.
      requestBody:
        required: true
        content: &scale-content
          application/json: &scale {schema: {$ref: "#/components/schemas/Scale"}}
          application/yaml: *scale
      responses:
        "200":
          description: The number of workers that the job now asks for.
          content: *scale-content
        <<: *write-errors

  /v1/namespaces/{namespace}/jobs/{name}/suspend:
    parameters: *one-job
    post:
      operationId: suspendJob
      summary: Take a checkpoint and free a job's pods
      description: Needs `patch` on `trainingjobs`. It answers before the pods are gone.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        <<: *write-errors

  /v1/namespaces/{namespace}/jobs/{name}/resume:
    parameters: *one-job
    post:
      operationId: resumeJob
      summary: Continue a job that is suspended or has failed
      description: Needs `patch` on `trainingjobs`.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        <<: *write-errors

  /v1/namespaces/{namespace}/jobs/{name}/logs:
    parameters: *one-job
    get:
      operationId: getJobLogs
      summary: Get the end of the log of one of a job's pods
      description: Needs `get` on `trainingjobs` and on `pods/log`.
      parameters:
        - name: role
          in: query
          description: The pod's role.
          schema: {type: string, enum: [coordinator, ps, worker], default: coordinator}
        - name: index
          in: query
          description: The pod's index within its role.
          schema: {type: integer, minimum: 0, default: 0}
        - name: tailLines
          in: query
          description: How many of the last lines to get.
          schema: {type: integer, minimum: 1, maximum: 100000, default: 1000}
      responses:
        "200":
          description: The log, at most 4 MiB of it.
          content: {text/plain: {schema: {type: string}}}
        <<: *errors

components:
  securitySchemes:
    kubernetesToken:
      type: http
      scheme: bearer
      description: A token that the cluster accepts, such as one from `kubectl create token`.

  parameters:
    namespace:
      name: namespace
      in: path
      required: true
      description: The Kubernetes namespace.
      schema: {type: string}
    name:
      name: name
      in: path
      required: true
      description: The job's name.
      schema: {type: string}
    limit:
      name: limit
      in: query
      description: The most jobs in one answer.
      schema: {type: integer, minimum: 1, maximum: 500, default: 500}
    continue:
      name: continue
      in: query
      description: The `continue` of the previous page.
      schema: {type: string}

  responses:
    Job:
      description: The job.
      content:
        application/json: &job {schema: {$ref: "#/components/schemas/Job"}}
        application/yaml: *job
    JobList:
      description: A page of jobs.
      content:
        application/json: &job-list {schema: {$ref: "#/components/schemas/JobList"}}
        application/yaml: *job-list
    BadRequest:
      description: The path, the query or the body is not valid.
      content: &error-content
        application/json: &error {schema: {$ref: "#/components/schemas/Error"}}
        application/yaml: *error
    Unauthorized:
      description: The token is missing, or the cluster does not accept it.
      content: *error-content
    Forbidden:
      description: The request is not allowed.
      content: *error-content
    NotFound:
      description: There is no such namespace, job or pod.
      content: *error-content
    Conflict:
      description: The name is taken, or the job was changed at the same time.
      content: *error-content
    TooLarge:
      description: The body is over 256 KiB.
      content: *error-content
    Unavailable:
      description: The request cannot be served now. Try again later.
      content: *error-content

  schemas:
    JobList:
      type: object
      required: [items]
      properties:
        items:
          description: The jobs of this page.
          type: array
          items: {$ref: "#/components/schemas/Job"}
        continue:
          description: Given only if there are more jobs. Pass it back to get the next page.
          type: string
    Scale:
      type: object
      required: [workers]
      additionalProperties: false
    Deleted:
      type: object
      required: [deleted]
      properties:
        deleted: {description: The job's name., type: string}
    Error:
      type: object
      required: [error]
      properties:
        error: {description: What went wrong., type: string}
