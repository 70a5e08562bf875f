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
        - &role
          name: role
          in: query
          description: The pod's role.
          schema: {type: string, enum: [coordinator, ps, worker], default: coordinator}
        - &index
          name: index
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

  /v1/namespaces/{namespace}/jobs/{name}/logs/follow:
    parameters: *one-job
    get:
      operationId: followJobLogs
      summary: Get what one of a job's processes has written since the last call
      description: Needs `get` on `trainingjobs` and on `pods/log`. It answers at once.
      parameters:
        - *role
        - *index
        - name: after
          in: query
          description: The `next` of the last answer.
          schema: {type: string}
        - name: tailLines
          in: query
          description: Without `after`, how many of the last lines to begin with. By default all.
          schema: {type: integer, minimum: 1, maximum: 100000}
      responses:
        "200":
          description: Whole lines, at most 4 MiB of them.
          content: {application/json: {schema: {$ref: "#/components/schemas/LogNews"}}}
        <<: *errors

  /v1/namespaces/{namespace}/jobs/{name}/upload/{piece}:
    parameters:
      - $ref: "#/components/parameters/namespace"
      - $ref: "#/components/parameters/name"
      - name: piece
        in: path
        required: true
        description: The piece's number, from 0.
        schema: {type: integer, minimum: 0}
    put:
      operationId: putUploadPiece
      summary: Send one piece of the gzipped tar file that a job's `workers.upload` describes
      description: >-
        Needs `create` on `trainingjobs`. Each piece but the last has 1 MiB. Send the last one last,
        since the job then starts. A piece that is sent again stays as it was.
      requestBody:
        required: true
        content: &bytes {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: The piece is stored.
          content:
            application/json:
              schema:
                type: object
                properties: {pieces: {description: How many the upload has., type: integer}}
        <<: *write-errors

  /v1/namespaces/{namespace}/jobs/{name}/files:
    parameters:
      - $ref: "#/components/parameters/namespace"
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/claim"
    get:
      operationId: listJobFiles
      summary: List the results of a job that has ended, or is suspended or deleted
      description: >-
        Needs `get` and `create` on `trainingjobs`. The answer is 503 until a pod that reads the
        claim has started.
      responses:
        "200":
          description: Those of model.safetensors, result.json and report.html that it has.
          content: {application/json: {schema: {$ref: "#/components/schemas/Files"}}}
        <<: *write-errors
    delete:
      operationId: deleteJobFiles
      summary: Delete a job, if it is still there, and its claim or its directory on a user's claim
      description: Needs `delete` on `trainingjobs` and on `persistentvolumeclaims`.
      responses:
        "200":
          description: The job and its files are deleted.
          content: {application/json: *deleted}
        <<: *write-errors

  /v1/namespaces/{namespace}/jobs/{name}/files/{file}:
    parameters:
      - $ref: "#/components/parameters/namespace"
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/claim"
      - name: file
        in: path
        required: true
        description: Which of the job's results.
        schema: {type: string, enum: [model.safetensors, result.json, report.html]}
    get:
      operationId: getJobFile
      summary: Get one of a job's results, or 16 MiB of it
      description: Needs `get` and `create` on `trainingjobs`.
      parameters:
        - name: offset
          in: query
          description: Where to begin. A file of 16 MiB or more is refused without it.
          schema: {type: integer, minimum: 0}
      responses:
        "200": {description: The bytes., content: *bytes}
        <<: *write-errors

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
    claim:
      name: claim
      in: query
      description: The claim with the files. By default the job's, or the last that its name has had.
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
      description: The name is taken, or the job's state does not allow that.
      content: *error-content
    TooLarge:
      description: The body is over 256 KiB, or a piece over 1 MiB.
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
        claim: {description: The claim that its files were deleted with or from., type: string}
        earlierClaims: {description: How many other jobs of that name have left one., type: integer}
    Files:
      type: object
      required: [claim, files]
      properties:
        claim: {description: The claim that has them., type: string}
        files:
          description: Their sizes in bytes, by name.
          type: object
          additionalProperties: {type: integer}
    LogNews:
      type: object
      required: [text, pod, next, ended]
      properties:
        text: {description: The new lines., type: string}
        pod: {description: The uid of the pod that wrote them., type: string}
        next: {description: The `after` of the next call., type: string}
        ended: {description: The job has ended and all has been read., type: boolean}
    Error:
      type: object
      required: [error]
      properties:
        error: {description: What went wrong., type: string}
